# Run `prefect deploy --all` in the workspace, which the pool's workers must see at the same path.
name: pcam

build:
  - prefect.deployments.steps.run_shell_script:
      id: workspace
      script: pwd

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ workspace.stdout }}"

deployments:
  - name: pipeline
    description: Brings the workspace's results up to date, as `dvc repro` does.
    entrypoint: pcam_pipeline.flows.pipeline
    parameters:
      targets: []
    concurrency_limit: 1
    schedules:
      - cron: "0 2 * * *"
        active: false
    work_pool:
      name: pcam
