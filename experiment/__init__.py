"""What every stage is handed: the config, the tasks and their splits, the models and the run directory."""
