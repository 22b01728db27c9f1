"""The shipped tasks, written as a user would write them."""
