"""Chooses which config to try next. Nothing here touches a device."""
