"""What `cubejit bench` does with the workloads: runs them beside the peers, and reports."""
