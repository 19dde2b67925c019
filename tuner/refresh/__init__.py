"""The nightly job: read a manifest, find what is stale, and tune it within a time budget."""
