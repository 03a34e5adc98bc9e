# Makes the packages of a tag, runs each on a real broker, and keeps them as artifacts. It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  packages:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4

      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "v$(cargo pkgid siding | sed 's/.*[@#]//')" = "$GITHUB_REF_NAME"

      - name: Build the wheel and the archive
        run: packaging/build

      - name: Run them
        run: |
          docker compose up --detach --wait kafka
          packaging/try localhost:9092

      - name: Build the image, and run it on a read-only root
        run: |
          docker compose up --build --detach main retry
          echo 'apples:{"qty": 3}' | docker compose exec -T kafka /opt/kafka/bin/kafka-console-producer.sh \
            --bootstrap-server localhost:9092 --topic orders --property parse.key=true --property key.separator=:
          docker compose exec -T kafka /opt/kafka/bin/kafka-console-consumer.sh --bootstrap-server localhost:9092 \
            --topic stock-levels --from-beginning --max-messages 1 --timeout-ms 90000 | grep stock
          docker save siding:local | gzip > "target/dist/siding-image-$(uname -m).tar.gz"

      - uses: actions/upload-artifact@v4
        with:
          name: siding-${{ runner.arch }}
          path: target/dist
          if-no-files-found: error
