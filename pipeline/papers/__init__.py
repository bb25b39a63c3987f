"""The public benchmarks: their data, their recipes and what the papers report on them."""
