"""The default model: an average of three additive profiles, each corrected by recent load.

Unless its comment says otherwise, a constant here was chosen on held-out days of the development
series; docs/benchmarks.md has the method. A change to any feature needs a new `FEATURE_VERSION`.
"""
