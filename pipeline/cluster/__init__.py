"""Running the DAG on several machines, through Prefect."""
