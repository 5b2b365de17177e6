"""From a tile loop and a config to a plan: every decision, before any code exists."""
