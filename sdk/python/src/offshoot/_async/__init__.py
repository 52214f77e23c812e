"""The client for asyncio. `generate_sync.py` makes the blocking one from it."""
