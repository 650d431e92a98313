"""The comparison of generalized linear models, after Chikobvu and Mamba."""
