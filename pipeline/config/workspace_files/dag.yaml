# The only definition of the DAG. docs/architecture.md explains it.
vars:
  - code: .

stages:
  # Lends the code and the images to the copy in which `dvc exp run --temp` or `--queue` runs.
  link:
    cmd: >-
      exec sh -c 'test -e ${code} && root=. || root=$DVC_ROOT;
      exec sh "$root/${code}/pipeline/stage.sh" link'
    outs:
      - out/linked.json:
          cache: false

  # Writes out/code/STAGE.json, the hash of the code that each stage imports.
  code:
    cmd: exec sh ${code}/pipeline/stage.sh code
    deps:
      - ${code}/pcam
      - ${code}/pipeline
      - out/linked.json
    params:
      - watch
    outs:
      - out/code
      - out/watched/names.json

  digits:
    foreach: ${embedded}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh digits
      deps:
        - out/code/digits.json
      outs:
        - data/digits

  watch:
    foreach: ${watch}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh watch --name '${item}'
      meta: {title: "watch ${item}"}
      always_changed: true
      deps:
        - out/code/watch.json
      outs:
        - out/watched/${item}.json

  validate:
    cmd: exec sh ${code}/pipeline/stage.sh validate
    deps:
      - out/code/validate.json
      - out/watched
      - params.yaml
    outs:
      - out/checks
      - out/plan

  index:
    foreach: ${domains}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh index --section domains --name '${key}'
      meta: {title: "index ${key}"}
      deps:
        - out/code/index.json
        - ${item}
        - out/checks/images.json
      params:
        - domains.${key}
        - data.max_unreadable
      outs:
        - out/index/domains/${key}

  index_held_out:
    foreach: ${held_out}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh index --section held_out --name '${key}'
      meta: {title: "index_held_out ${key}"}
      deps:
        - out/code/index.json
        - ${item}
        - out/checks/images.json
      params:
        - held_out.${key}
        - data.max_unreadable
      outs:
        - out/index/held_out/${key}

  backbone:
    cmd: exec sh ${code}/pipeline/stage.sh backbone
    deps:
      - out/code/backbone.json
      - out/checks/weights.json
    params:
      - backbone
      - preprocessing
    outs:
      - out/backbone

  own_backbone:
    foreach: ${methods}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh backbone --method '${item}'
      meta: {title: "own_backbone ${item}"}
      deps:
        - out/code/backbone.json
        - out/checks/weights.json
        - out/plan/${item}/backbone.json
      outs:
        - out/own_backbones/${item}

  teachers:
    cmd: exec sh ${code}/pipeline/stage.sh teachers
    deps:
      - out/code/teachers.json
      - out/checks/weights.json
      - out/plan/teachers.json
    outs:
      - out/teachers.json

  preflight:
    cmd: exec sh ${code}/pipeline/stage.sh preflight
    deps:
      - out/code/preflight.json
      - out/backbone/backbone.json
      - out/index
      - out/own_backbones
      - out/plan
      - out/teachers.json # so that a failed download stops the run before it trains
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
      meta: {title: "reference ${key}", gpu: true}
      deps:
        - out/code/reference.json
        - out/checks/domains/${key}.json
        - out/ready.json
        - out/backbone
        - out/index/domains/${key}/images.parquet
        - out/plan/reference.json
      outs:
        - out/reference/${key}.parquet

  encode:
    foreach: ${domains}
    do:
      cmd: exec sh ${code}/pipeline/stage.sh encode --name '${key}'
      meta: {title: "encode ${key}", gpu: if_teachers}
      deps:
        - out/code/encode.json
        - out/checks/domains/${key}.json
        - out/ready.json
        - out/index/domains/${key}/images.parquet
        - out/teachers.json
      outs:
        - out/teacher_features/${key}

  pretrain:
    matrix:
      source: ${sources}
      seed: ${seeds}
    cmd: >-
      exec sh ${code}/pipeline/stage.sh pretrain --source '${item.source}' --seed '${item.seed}'
    meta: {title: "pretrain ${item.source}, seed ${item.seed}", gpu: true}
    deps:
      - out/code/pretrain.json
      - out/ready.json
      - out/backbone
      - out/index/domains/${item.source}/images.parquet
      - out/index/domains/${item.source}/labels.parquet
    params:
      - pretrain
    outs:
      - out/pretrained/${item.source}/${item.seed}

  extract:
    matrix:
      task: ${tasks}
      seed: ${seeds}
    cmd: exec sh ${code}/pipeline/stage.sh extract ${item.task} --seed '${item.seed}'
    meta:
      title: extract ${item.task.source} to ${item.task.target}, seed ${item.seed}
      gpu: true
    deps:
      - out/code/extract.json
      - out/index/domains/${item.task.source}/images.parquet
      - out/index/domains/${item.task.source}/labels.parquet
      - out/index/domains/${item.task.target}/images.parquet
      - out/pretrained/${item.task.source}/${item.seed}
      - out/reference/${item.task.source}.parquet
      - out/reference/${item.task.target}.parquet
    outs:
      - out/features/${item.task.source}/${item.task.target}/${item.seed}

  label:
    matrix:
      task: ${tasks}
      seed: ${seeds}
    cmd: exec sh ${code}/pipeline/stage.sh label ${item.task} --seed '${item.seed}'
    meta:
      title: label ${item.task.source} to ${item.task.target}, seed ${item.seed}
      gpu: if_teachers
    deps:
      - out/code/label.json
      - out/backbone
      - out/features/${item.task.source}/${item.task.target}/${item.seed}
      - out/index/domains/${item.task.source}/images.parquet
      - out/index/domains/${item.task.source}/labels.parquet
      - out/index/domains/${item.task.target}/images.parquet
      - out/plan/labelling.json
      - out/plan/learning.json
      - out/teacher_features/${item.task.source}
      - out/teacher_features/${item.task.target}
    outs:
      - out/labels/${item.task.source}/${item.task.target}/${item.seed}

  pair:
    matrix:
      task: ${tasks}
      method: ${methods}
      seed: ${seeds}
    cmd: >-
      exec sh ${code}/pipeline/stage.sh pair ${item.task} --method '${item.method}'
      --seed '${item.seed}'
    meta:
      title: pair ${item.method}, ${item.task.source} to ${item.task.target}, seed ${item.seed}
    deps:
      - out/code/pair.json
      - out/features/${item.task.source}/${item.task.target}/${item.seed}
      - out/index/domains/${item.task.source}/images.parquet
      - out/index/domains/${item.task.source}/labels.parquet
      - out/index/domains/${item.task.target}/images.parquet
      - out/labels/${item.task.source}/${item.task.target}/${item.seed}
      - out/plan/${item.method}/pairing.json
      - out/teacher_features/${item.task.source}
      - out/teacher_features/${item.task.target}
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
    meta:
      title: adapt ${item.method}, ${item.task.source} to ${item.task.target}, seed ${item.seed}
      gpu: unless_baseline
      method: ${item.method}
    deps:
      - out/code/adapt.json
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
    outs:
      # Not their folder, which DVC would remove with any file of the user's in it.
      - out/models/${item.task.source}/${item.task.target}/${item.method}/${item.seed}/model.json
      - out/models/${item.task.source}/${item.task.target}/${item.method}/${item.seed}/model.safetensors
      - out/runs/${item.task.source}/${item.task.target}/${item.method}/${item.seed}

  recommend:
    matrix:
      task: ${tasks}
    cmd: exec sh ${code}/pipeline/stage.sh recommend ${item.task}
    meta:
      title: recommend ${item.task.source} to ${item.task.target}
    deps:
      - out/code/recommend.json
      - out/features/${item.task.source}/${item.task.target}
      - out/index/domains/${item.task.source}/images.parquet
      - out/index/domains/${item.task.source}/labels.parquet
      - out/index/domains/${item.task.target}/images.parquet
      - out/labels/${item.task.source}/${item.task.target}
      - out/models/${item.task.source}/${item.task.target}
      - out/plan/budget.json
      - out/plan/labelling.json
      - out/runs/${item.task.source}/${item.task.target}
      - out/teacher_features/${item.task.source}
      - out/teacher_features/${item.task.target}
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
    meta:
      title: evaluate ${item.method}, ${item.task.source} to ${item.task.target}, seed ${item.seed}
      gpu: if_held_out
      target: ${item.task.target}
    deps:
      - out/code/evaluate.json
      - out/index
      - out/plan/${item.method}/method.json
      - out/plan/scoring.json
      - out/models/${item.task.source}/${item.task.target}/${item.method}/${item.seed}
      - out/runs/${item.task.source}/${item.task.target}/${item.method}/${item.seed}
    outs:
      - out/evaluations/${item.task.source}/${item.task.target}/${item.method}/${item.seed}

  illustrate:
    matrix:
      task: ${tasks}
    cmd: exec sh ${code}/pipeline/stage.sh illustrate ${item.task}
    meta:
      title: illustrate ${item.task.source} to ${item.task.target}
    deps:
      - out/code/illustrate.json
      - out/evaluations/${item.task.source}/${item.task.target}
      - out/features/${item.task.source}/${item.task.target}
      - out/index/domains/${item.task.source}
      - out/index/domains/${item.task.target}
      - out/labels/${item.task.source}/${item.task.target}
      - out/models/${item.task.source}/${item.task.target}
      - out/pairs/${item.task.source}/${item.task.target}
      - out/runs/${item.task.source}/${item.task.target}
    params:
      - data.class_mapping
      - methods
      - seeds
    outs:
      - out/figures/${item.task.source}/${item.task.target}

  report:
    cmd: exec sh ${code}/pipeline/stage.sh report
    deps:
      - out/code/report.json
      - out/evaluations
      - out/figures
      - out/models
      - out/notes.json
      - out/plan/benchmark.json
      - out/runs
      - out/verdicts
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
      - out/code/publish.json
      - out/figures
      - out/runs
      - reports/details.csv
      - reports/results.csv
    params:
      - tracking

metrics:
  - reports/metrics.json

plots:
  - reports/curves:
      x: step
      y: loss
