"""The compiled CPU kernels. A module here is imported only when a plan needs it."""
