# shellcheck shell=bash
# Messages, progress, and background processes that end with the script.
# Scripts source this from the repository's root, before the other libraries.

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

is_root() { [[ $(id -u) == 0 ]]; }

is_alive() { kill -0 "$1" 2>/dev/null; }

# Requests to local services must not go through a proxy from the environment.
fetch() { curl --silent --fail --max-time 5 --noproxy 127.0.0.1,localhost "$@"; }

# at_exit COMMAND...: runs the command when the script ends, the latest first.
at_exit() { exit_commands="$(printf '%q ' "$@") || true; $exit_commands"; }

run_exit_commands() {
  # A second Ctrl-C must not leave half of the processes running.
  trap '' INT TERM HUP PIPE
  eval "$exit_commands"
}

exit_commands=
trap run_exit_commands EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

# Root's own TMPDIR may be closed to the user that OpenSearch runs as.
if is_root; then scratch=/var/tmp; else scratch=${TMPDIR:-/tmp}; fi
scratch=$(mktemp -d "$scratch/logweir.XXXXXX")
chmod 711 "$scratch"
at_exit rm -rf "$scratch"

# spawn SIGNAL COMMAND...: starts the command and sets $spawned to its process id.
# It gets a process group of its own, so that Ctrl-C reaches this script alone,
# which then sends SIGNAL to each group in turn.
spawn() {
  local signal=$1
  shift
  set -m
  "$@" </dev/null &
  spawned=$!
  set +m
  at_exit stop_job "$signal" "$spawned"
}

# stop_job SIGNAL PID: a job that outlasts the signal by 30 s is killed.
stop_job() {
  local start=$SECONDS
  # The id of a job that has ended may belong to another process by now.
  jobs -rp | grep -x "$2" >/dev/null || return 0
  {
    kill "-$1" -- "-$2"
    while is_alive "$2"; do
      ((SECONDS - start < 30)) || kill -KILL -- "-$2"
      sleep 0.1
    done
    wait "$2"
  } 2>/dev/null || true
}

# await MESSAGE SECONDS CHECK...: shows progress while CHECK returns 1.
# Succeeds when CHECK does; fails when it returns more, or the time is up.
await() {
  local message=$1 limit=$2 start=$SECONDS shown=$SECONDS status
  shift 2
  printf '%s ' "$message" >&2
  while true; do
    "$@" && status=0 || status=$?
    ((status == 1 && SECONDS - start < limit)) || break
    if ((SECONDS > shown)); then
      printf . >&2
      shown=$SECONDS
    fi
    sleep 0.25
  done
  if ((status == 0)); then say " $((SECONDS - start)) s"; else say " failed"; fi
  return "$status"
}

has_ended() { ! is_alive "$1"; }

# quietly MESSAGE COMMAND...: shows progress, and the command's output only if it fails.
quietly() {
  local message=$1 log=$scratch/command.log
  shift
  spawn TERM "$@" >"$log" 2>&1
  if await "$message" 1800 has_ended "$spawned" && wait "$spawned"; then
    return 0
  fi
  stop_job TERM "$spawned"
  tail -n 20 "$log" >&2
  return 1
}
