"""Distribution families, in modules by support. `registry` lists them and finds them by name."""
