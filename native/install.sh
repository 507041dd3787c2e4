#!/usr/bin/env bash
# Compiles the checkout and installs it, editable, for the Python given as the argument.
# pip shows either none of a build or hundreds of lines, so this picks out its stages and the
# compiler's progress. The rest goes to a log, which is printed if the build fails.
set -euo pipefail
cd "$(dirname "$0")/.."
log=build/native.log
mkdir -p build

show_progress() {
  # On a terminal, each step overwrites the one before it.
  local step='%s %s\n' clear=''
  [ -t 1 ] && step='\033[K%s %s\r' clear='\033[K'
  while read -r first rest; do
    case "$first $rest" in
      "Building editable "*started) echo "Compiling the C++ core (a few minutes the first time)" ;;
      "["[1-9]*/*"] "*) printf "$step" "$first" "${rest##*.dir/}" ;;
      "Installing collected "*) printf "${clear}Installing Feedmill\n" ;;
    esac
  done
}

echo "Fetching Feedmill's dependencies"
if ! "$1" -m pip install --verbose --no-build-isolation -Cbuild-dir=build/native --editable . 2>&1 |
  tee $log | show_progress; then
  printf '\n' >&2
  cat $log >&2
  exit 1
fi
