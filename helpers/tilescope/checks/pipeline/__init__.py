"""pipeline: the compiler's software pipeliner broke a dependence."""
