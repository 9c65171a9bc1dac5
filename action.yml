name: onnxdiff
description: Tells whether the ONNX models that a pull request changes can ship.
branding:
  icon: git-pull-request
  color: blue

inputs:
  path:
    description: The folder to search for changed models, from the repository's root.
    default: .
  base:
    description: The revision whose merge base with `head` holds the base models.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  head:
    description: The revision that holds the candidates.
    default: ${{ github.event.pull_request.head.sha || github.sha }}
  run:
    description: Whether to also run the models and compare their outputs.
    default: "false"
  fail-on:
    description: "The least severity that fails the step: error, warning or never."
    default: error
  policy:
    description: The policy file, if it is not onnxdiff.toml or pyproject.toml.
    default: ""
  args:
    description: More options for onnxdiff, separated by spaces, such as `--select contract`.
    default: ""
  comment:
    description: Whether to comment on the pull request. If not, the report is the step summary.
    default: "true"
  key:
    description: Names the comment and the artifact. Each use in a workflow needs its own.
    default: report
  token:
    description: The token that comments. It needs the permission to write to pull requests.
    default: ${{ github.token }}
  author:
    description: Who the token comments as, if it is a GitHub App's.
    default: github-actions[bot]

outputs:
  verdict:
    description: pass, warn or fail, or none if the models could not be compared.
    value: ${{ steps.compare.outputs.verdict }}
  changed:
    description: Whether any model changed, true or false.
    value: ${{ steps.compare.outputs.changed }}
  reports:
    description: The folder that holds report.md, report.html, report.json and report.xml.
    value: ${{ steps.compare.outputs.reports }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.14"
        update-environment: false

    - id: install
      name: Install onnxdiff
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRA: ${{ inputs.run == 'true' && '[run]' || '' }}
      run: |
        cd "$RUNNER_TEMP" # where no file of the pull request can stand in for a module
        "$PYTHON" -m venv onnxdiff-venv
        bin=$RUNNER_TEMP/onnxdiff-venv/bin
        [ -d "$bin" ] || bin=$RUNNER_TEMP/onnxdiff-venv/Scripts
        "$bin/python" -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH$EXTRA"
        echo "bin=$bin" >> "$GITHUB_OUTPUT"

    - id: compare
      name: Compare the changed models with the merge base
      shell: bash
      env:
        BIN: ${{ steps.install.outputs.bin }}
        FOLDER: ${{ inputs.path }}
        BASE: ${{ inputs.base }}
        HEAD: ${{ inputs.head }}
        RUN: ${{ inputs.run }}
        FAIL_ON: ${{ inputs.fail-on }}
        POLICY: ${{ inputs.policy }}
        ARGS: ${{ inputs.args }}
      run: |
        reports=$(mktemp -d "$RUNNER_TEMP/onnxdiff-XXXXXX")

        compare() {
          if [[ "$BASE" =~ ^0*$ ]]; then
            echo "onnxdiff: this event has no base revision. Set the input 'base'." >&2
            return 2
          fi
          if [ "$(git rev-parse --is-shallow-repository)" = true ]; then
            git fetch --quiet --no-tags --unshallow origin -- "$BASE" "$HEAD" || return 2
          elif ! git merge-base -- "$BASE" "$HEAD" > /dev/null 2>&1; then
            git fetch --quiet --no-tags origin -- "$BASE" "$HEAD" # on no branch, as a fork's head
          fi
          if ! base=$(git merge-base -- "$BASE" "$HEAD"); then
            echo "onnxdiff: no merge base was found. Check out with 'fetch-depth: 0'." >&2
            return 2
          fi
          base=$(git rev-parse --short "$base")
          head=$(git rev-parse --short "$HEAD")
          read -r -d '' -a options <<< "$ARGS" || true
          [ "$RUN" != true ] || options+=(--run)
          [ -z "$POLICY" ] || options+=(--policy "$POLICY")
          [ "$FOLDER" != . ] || FOLDER=
          # An annotation names the file without its revision.
          "$BIN/onnxdiff" "$base:$FOLDER" "$head:$FOLDER" --changed --fail-on "$FAIL_ON" \
            --format github -o "$reports/report.md" -o "$reports/report.html" \
            -o "$reports/report.json" -o "$reports/report.xml" "${options[@]}" |
            sed "s/ file=$head%3A/ file=/"
        }

        status=0
        compare 2> "$reports/log.txt" || status=$?
        cat "$reports/log.txt" >&2
        {
          echo "status=$status"
          echo "reports=$reports"
          if [ "$status" -le 1 ] && [ -f "$reports/report.json" ]; then
            "$BIN/python" -I - "$reports/report.json" << 'END'
        import json, sys
        report = json.load(open(sys.argv[1], "rb"))
        print(f"verdict={report['verdict']}")
        print(f"changed={json.dumps(bool(report['models'] or report['findings']))}")
        END
          else # the comment must not go on showing an earlier verdict
            printf '### onnxdiff could not compare the models\n\n' > "$reports/report.md"
            tail -n 20 "$reports/log.txt" | tr -d '\r' | sed 's/^/    /' >> "$reports/report.md"
            echo "verdict=none"
            echo "changed=true"
          fi
        } >> "$GITHUB_OUTPUT"

    - id: upload
      if: steps.compare.outputs.changed == 'true' && steps.compare.outputs.verdict != 'none'
      continue-on-error: true # a full quota, or a server that has no artifacts
      uses: actions/upload-artifact@v6
      with:
        name: onnxdiff-${{ inputs.key }}
        path: ${{ steps.compare.outputs.reports }}/report.html
        overwrite: true

    - id: comment
      name: Comment
      if: ${{ !cancelled() && steps.compare.outputs.reports != '' }}
      shell: bash
      env:
        BIN: ${{ steps.install.outputs.bin }}
        REPORT: ${{ steps.compare.outputs.reports }}/report.md
        CHANGED: ${{ steps.compare.outputs.changed }}
        PAGE: ${{ steps.upload.outputs.artifact-url }}
        UPLOAD: ${{ steps.upload.outcome }}
        COMMENT: ${{ inputs.comment }}
        KEY: ${{ inputs.key }}
        AUTHOR: ${{ inputs.author }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        [ -z "$PAGE" ] || printf '\n[Download the full report](%s)\n' "$PAGE" >> "$REPORT"
        [ "$UPLOAD" != failure ] || echo "::warning title=onnxdiff::The page could not be uploaded."
        options=(--key "$KEY" --author "$AUTHOR")
        [ "$CHANGED" = true ] || options+=(--update-only)
        if [ "$COMMENT" != true ]; then
          cat "$REPORT" >> "$GITHUB_STEP_SUMMARY"
        elif ! "$BIN/onnxdiff" comment "$REPORT" "${options[@]}"; then
          echo "::warning title=onnxdiff::The comment could not be posted. See the step summary."
          cat "$REPORT" >> "$GITHUB_STEP_SUMMARY"
        fi

    - id: status
      name: Set the status
      shell: bash
      env:
        STATUS: ${{ steps.compare.outputs.status }}
      run: exit "$STATUS"
