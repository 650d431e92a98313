"""The formula language.

`syntax` reads text as a tree, and `parser` expands its operators into `terms`. `functions` and
`smooths` build the terms of calls, and `expressions` computes transformed columns.
"""
