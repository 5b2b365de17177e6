"""The processes that build and run candidates, so that no fault in one reaches the user."""
