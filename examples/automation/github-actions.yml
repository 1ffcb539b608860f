# Copy this to .github/workflows/, and examples/fix-until-green and open-pull-request.sh to hanks/.
name: Fix a ticket

on:
  workflow_dispatch:
    inputs:
      ticket:
        description: What is wrong
        required: true

permissions:
  contents: write
  pull-requests: write

jobs:
  fix:
    # It needs hankweave, git, gh and jq on its PATH, and whatever the tests need.
    runs-on: self-hosted
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # An agent can read the checkout, so the token must not be stored in it.
          persist-credentials: false

      - name: Check the hank
        run: hankweave hanks/fix-until-green . --validate --skip-credentials

      - name: Make the branch
        # The ticket goes through a variable, so that the shell never reads it as a command.
        env:
          TICKET: ${{ inputs.ticket }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: >
          hankweave hanks/fix-until-green . --param "ticket=$TICKET" --branch "fix/$GITHUB_RUN_ID"
          --harness builtin --sandbox --max-cost 5 --json > "$RUNNER_TEMP/status.json"

      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: 1
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: "!gh auth git-credential"
        run: hanks/open-pull-request.sh < "$RUNNER_TEMP/status.json"
