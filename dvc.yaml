# The only definition of the DAG. docs/architecture.md explains it.
vars:
  - code: .

stages:
  digits:
    foreach: ${embedded}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh digits
      deps:
        - ${code}/pcam/formats.py
        - ${code}/pipeline/common
        - ${code}/pipeline/stages/digits.py
      outs:
        - data/digits

  validate:
    cmd: exec sh ${code}/pipeline/stage.sh validate
    deps:
      - params.yaml
      - ${code}/pcam
      - ${code}/pipeline/common
      - ${code}/pipeline/computing
      - ${code}/pipeline/editing.py
      - ${code}/pipeline/imports.py
      - ${code}/pipeline/papers
      - ${code}/pipeline/presets
      - ${code}/pipeline/schema.py
      - ${code}/pipeline/stages/validate.py
      - ${code}/pipeline/watching.py
    outs:
      - out/checks/settings.json
      - out/plan

  watch:
    foreach: ${watch}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh watch --name '${item}'
      always_changed: true
      deps:
        - out/checks/settings.json
      outs:
        - out/checks/${item}.json

  index:
    foreach: ${domains}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh index --section domains --name '${key}'
      deps:
        - ${item}
        - out/checks
        - ${code}/pcam/catalog
        - ${code}/pcam/data/images.py
        - ${code}/pcam/formats.py
        - ${code}/pipeline/common
        - ${code}/pipeline/listing.py
        - ${code}/pipeline/stages/index.py
      params:
        - domains.${key}
        - data.max_unreadable
      outs:
        - out/index/domains/${key}

  index_held_out:
    foreach: ${held_out}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh index --section held_out --name '${key}'
      deps:
        - ${item}
        - out/checks
        - ${code}/pcam/catalog
        - ${code}/pcam/data/images.py
        - ${code}/pcam/formats.py
        - ${code}/pipeline/common
        - ${code}/pipeline/listing.py
        - ${code}/pipeline/stages/index.py
      params:
        - held_out.${key}
        - data.max_unreadable
      outs:
        - out/index/held_out/${key}

  backbone:
    cmd: exec sh ${code}/pipeline/stage.sh backbone
    deps:
      - out/checks
      - ${code}/pcam/formats.py
      - ${code}/pcam/settings.py
      - ${code}/pcam/vit
      - ${code}/pipeline/common
      - ${code}/pipeline/stages/backbone.py
    params:
      - backbone
      - preprocessing
    outs:
      - out/backbone

  own_backbone:
    foreach: ${methods}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh backbone --method '${item}'
      deps:
        - out/checks
        - out/plan/${item}/backbone.json
        - ${code}/pcam/formats.py
        - ${code}/pcam/settings.py
        - ${code}/pcam/vit
        - ${code}/pipeline/common
        - ${code}/pipeline/stages/backbone.py
      outs:
        - out/own_backbones/${item}

  preflight:
    cmd: exec sh ${code}/pipeline/stage.sh preflight
    deps:
      - out/backbone/backbone.json
      - out/index
      - out/own_backbones
      - out/plan
      - ${code}/pcam/catalog
      - ${code}/pcam/data/images.py
      - ${code}/pcam/formats.py
      - ${code}/pipeline/common
      - ${code}/pipeline/stages/preflight.py
    params:
      - data.class_mapping
      - held_out
      - methods
      - pretrain
      - sources
      - tasks
    outs:
      - out/notes.json
      - out/ready.json

  reference:
    foreach: ${domains}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh reference --name '${key}'
      meta: {gpu: true}
      deps:
        - out/ready.json
        - out/backbone
        - out/index/domains/${key}/images.parquet
        - out/plan/reference.json
        - ${code}/pcam/data
        - ${code}/pcam/devices.py
        - ${code}/pcam/formats.py
        - ${code}/pcam/ranks.py
        - ${code}/pcam/reference.py
        - ${code}/pcam/settings.py
        - ${code}/pcam/vit
        - ${code}/pipeline/common
        - ${code}/pipeline/computing
        - ${code}/pipeline/stages/reference.py
      outs:
        - out/reference/${key}.parquet

  pretrain:
    matrix:
      source: ${sources}
      seed: ${seeds}
    cmd: >-
      exec sh ${code}/pipeline/stage.sh pretrain --source '${item.source}' --seed '${item.seed}'
    meta: {gpu: true}
    deps:
      - out/ready.json
      - out/backbone
      - out/index/domains/${item.source}/images.parquet
      - out/index/domains/${item.source}/labels.parquet
      - ${code}/pcam/data
      - ${code}/pcam/devices.py
      - ${code}/pcam/formats.py
      - ${code}/pcam/methods/base.py
      - ${code}/pcam/methods/source_only.py
      - ${code}/pcam/model.py
      - ${code}/pcam/ranks.py
      - ${code}/pcam/reference.py
      - ${code}/pcam/settings.py
      - ${code}/pcam/training
      - ${code}/pcam/vit
      - ${code}/pipeline/common
      - ${code}/pipeline/computing
      - ${code}/pipeline/stages/pretrain.py
    params:
      - pretrain
    outs:
      - out/pretrained/${item.source}/${item.seed}

  extract:
    matrix:
      task: ${tasks}
      seed: ${seeds}
    cmd: exec sh ${code}/pipeline/stage.sh extract ${item.task} --seed '${item.seed}'
    meta: {gpu: true}
    deps:
      - out/index/domains/${item.task.source}/images.parquet
      - out/index/domains/${item.task.source}/labels.parquet
      - out/index/domains/${item.task.target}/images.parquet
      - out/pretrained/${item.task.source}/${item.seed}
      - out/reference/${item.task.source}.parquet
      - out/reference/${item.task.target}.parquet
      - ${code}/pcam/data
      - ${code}/pcam/devices.py
      - ${code}/pcam/formats.py
      - ${code}/pcam/methods/base.py
      - ${code}/pcam/methods/source_only.py
      - ${code}/pcam/model.py
      - ${code}/pcam/pairing/faiss_index.py
      - ${code}/pcam/pairing/neighbours.py
      - ${code}/pcam/ranks.py
      - ${code}/pcam/reference.py
      - ${code}/pcam/settings.py
      - ${code}/pcam/vit
      - ${code}/pipeline/common
      - ${code}/pipeline/computing
      - ${code}/pipeline/stages/extract.py
    outs:
      - out/features/${item.task.source}/${item.task.target}/${item.seed}

  pair:
    matrix:
      task: ${tasks}
      method: ${methods}
      seed: ${seeds}
    cmd: >-
      exec sh ${code}/pipeline/stage.sh pair ${item.task} --method '${item.method}'
      --seed '${item.seed}'
    deps:
      - out/features/${item.task.source}/${item.task.target}/${item.seed}
      - out/plan/${item.method}/pairing.json
      - ${code}/pcam/devices.py
      - ${code}/pcam/formats.py
      - ${code}/pcam/pairing
      - ${code}/pcam/settings.py
      - ${code}/pipeline/common
      - ${code}/pipeline/stages/pair.py
    outs:
      - out/pairs/${item.task.source}/${item.task.target}/${item.method}/${item.seed}

  adapt:
    matrix:
      task: ${tasks}
      method: ${methods}
      seed: ${seeds}
    cmd: >-
      exec sh ${code}/pipeline/stage.sh adapt ${item.task} --method '${item.method}'
      --seed '${item.seed}'
    meta: {gpu: true}
    deps:
      - out/backbone
      - out/features/${item.task.source}/${item.task.target}/${item.seed}
      - out/index/domains/${item.task.source}/images.parquet
      - out/index/domains/${item.task.source}/labels.parquet
      - out/index/domains/${item.task.target}/images.parquet
      - out/own_backbones/${item.method}
      - out/pairs/${item.task.source}/${item.task.target}/${item.method}/${item.seed}
      - out/plan/${item.method}/method.json # holds the hashes of the method's own code
      - out/plan/reference.json
      - out/pretrained/${item.task.source}/${item.seed}
      - ${code}/pcam/data
      - ${code}/pcam/devices.py
      - ${code}/pcam/evaluation/label_free.py
      - ${code}/pcam/formats.py
      - ${code}/pcam/methods/base.py
      - ${code}/pcam/model.py
      - ${code}/pcam/ranks.py
      - ${code}/pcam/reference.py
      - ${code}/pcam/settings.py
      - ${code}/pcam/training
      - ${code}/pcam/vit
      - ${code}/pipeline/adaptation.py
      - ${code}/pipeline/common
      - ${code}/pipeline/computing
      - ${code}/pipeline/judging.py
      - ${code}/pipeline/stages/adapt.py
    params:
      - method.${item.method}
    outs:
      - out/models/${item.task.source}/${item.task.target}/${item.method}/${item.seed}
      - out/runs/${item.task.source}/${item.task.target}/${item.method}/${item.seed}

  recommend:
    matrix:
      task: ${tasks}
    cmd: exec sh ${code}/pipeline/stage.sh recommend ${item.task}
    deps:
      - out/features/${item.task.source}/${item.task.target}
      - out/models/${item.task.source}/${item.task.target}/source_only
      - out/runs/${item.task.source}/${item.task.target}
      - ${code}/pcam/evaluation
      - ${code}/pcam/formats.py
      - ${code}/pipeline/common
      - ${code}/pipeline/judging.py
      - ${code}/pipeline/stages/recommend.py
    params:
      - methods
      - seeds
    outs:
      - out/verdicts/${item.task.source}/${item.task.target}.json

  evaluate:
    matrix:
      task: ${tasks}
      method: ${methods}
      seed: ${seeds}
    cmd: >-
      exec sh ${code}/pipeline/stage.sh evaluate ${item.task} --method '${item.method}'
      --seed '${item.seed}'
    meta: {gpu: true} # only where the target has a held-out part
    deps:
      - out/index
      - out/models/${item.task.source}/${item.task.target}/${item.method}/${item.seed}
      - out/runs/${item.task.source}/${item.task.target}/${item.method}/${item.seed}
      - ${code}/pcam/catalog
      - ${code}/pcam/data
      - ${code}/pcam/devices.py
      - ${code}/pcam/evaluation/metrics.py
      - ${code}/pcam/formats.py
      - ${code}/pcam/methods/base.py
      - ${code}/pcam/model.py
      - ${code}/pcam/ranks.py
      - ${code}/pcam/settings.py
      - ${code}/pcam/vit
      - ${code}/pipeline/common
      - ${code}/pipeline/computing/runtime.py
      - ${code}/pipeline/stages/evaluate.py
      - ${code}/pipeline/target_labels.py
    params:
      - data.class_mapping
      - held_out
    outs:
      - out/evaluations/${item.task.source}/${item.task.target}/${item.method}/${item.seed}

  illustrate:
    matrix:
      task: ${tasks}
    cmd: exec sh ${code}/pipeline/stage.sh illustrate ${item.task}
    deps:
      - out/evaluations/${item.task.source}/${item.task.target}
      - out/features/${item.task.source}/${item.task.target}
      - out/index/domains/${item.task.source}
      - out/index/domains/${item.task.target}
      - out/pairs/${item.task.source}/${item.task.target}
      - out/runs/${item.task.source}/${item.task.target}
      - ${code}/pcam/catalog
      - ${code}/pcam/data/images.py
      - ${code}/pcam/formats.py
      - ${code}/pipeline/common
      - ${code}/pipeline/figures
      - ${code}/pipeline/markup
      - ${code}/pipeline/stages/illustrate.py
      - ${code}/pipeline/target_labels.py
    params:
      - data.class_mapping
      - methods
      - seeds
    outs:
      - out/figures/${item.task.source}/${item.task.target}

  report:
    cmd: exec sh ${code}/pipeline/stage.sh report
    deps:
      - out/evaluations
      - out/figures
      - out/models
      - out/notes.json
      - out/plan/benchmark.json
      - out/runs
      - out/verdicts
      - ${code}/pcam/formats.py
      - ${code}/pipeline/common
      - ${code}/pipeline/markup
      - ${code}/pipeline/papers
      - ${code}/pipeline/reporting
      - ${code}/pipeline/results.py
      - ${code}/pipeline/stages/report.py
    params:
      - methods
      - seeds
      - tasks
    outs:
      - reports/curves
      - reports/details.csv
      - reports/index.html
      - reports/metrics.json
      - reports/results.csv
      - reports/summary.txt
      - reports/tables
      - reports/tasks

  publish:
    cmd: exec sh ${code}/pipeline/stage.sh publish
    deps:
      - out/figures
      - out/runs
      - reports/details.csv
      - reports/results.csv
      - ${code}/pcam/formats.py
      - ${code}/pipeline/common
      - ${code}/pipeline/publishing.py
      - ${code}/pipeline/results.py
      - ${code}/pipeline/stages/publish.py
      - ${code}/pipeline/tracking.py
    params:
      - tracking

metrics:
  - reports/metrics.json

plots:
  - reports/curves:
      x: step
      y: loss
