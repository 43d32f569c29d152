"""`make demo`: four scenes on the local cluster, narrated with figures read from it."""
