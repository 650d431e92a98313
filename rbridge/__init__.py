"""Call R functions in reusable worker processes, with plain data as arguments and results.

`rbridge.calls.call_function` is the entry point, and `rbridge.setup` installs R. The calling
process never loads R.
"""
