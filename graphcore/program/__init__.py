"""Programs as users build them: named variables, and a mutable list of ops that read and write them."""
