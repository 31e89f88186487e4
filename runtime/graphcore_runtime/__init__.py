"""Turns a value graph into a plan and runs it: passes, scheduling, buffers, generated code, places and scope."""
