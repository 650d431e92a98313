"""The commands, grouped by topic. `build_app` imports every module of this package.

So that `--help` stays fast, these modules import everything but option dataclasses lazily.
"""
