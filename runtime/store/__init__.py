"""The results database, where tuning and dispatch meet.

`reader` serves dispatch, and loads SQLAlchemy only for a URL. `database` serves everything else.
"""
