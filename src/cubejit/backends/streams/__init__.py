"""The device that CUDA and HIP share: memory, streams, events and launches, over a table of driver calls."""
