# `pcam cluster up` deploys this. Every worker must see the workspace at the same path.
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
    description: Brings the workspace's results up to date, giving stages that need a GPU to workers.
    entrypoint: pcam_pipeline.flows.pipeline
    tags: [pcam]
    parameters:
      targets: []
    schedules:
      - cron: "0 2 * * *"
        active: false
    work_pool:
      name: pcam-control
      job_variables: &heartbeats
        env: {PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"}

  - name: stage
    description: Runs one stage of dvc.yaml, whose inputs are cached.
    entrypoint: pcam_pipeline.flows.stage
    tags: [pcam]
    work_pool:
      name: pcam
      job_variables: *heartbeats
