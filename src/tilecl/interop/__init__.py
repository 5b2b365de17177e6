"""What comes from outside and goes there: campaign files, scripts, models, and C."""
