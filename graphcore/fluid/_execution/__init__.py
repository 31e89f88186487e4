"""What running and saving share: feeds by place, steps on several places and ranks, and snapshots of state."""
