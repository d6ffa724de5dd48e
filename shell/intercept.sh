# Sourced by the agent's shell (bash 3.2 or later, or zsh) while the pending marker exists. The host prepends the
# variables __speculate_dir, _node, _recover and _state.
#
# A sandboxed process can write to the FIFOs, so no data read from them is executed or used as a path unvalidated.

# Sends one request and prints the host's last response. Prints nothing if the host has exited or times out.
__speculate_send_request() (
  exec 2>/dev/null
  set +eu
  trap '' PIPE
  __speculate_fifo=$__speculate_dir/channels
  [ -p "$__speculate_fifo" ] || exit 0
  # A temporary read-write descriptor keeps the next open of a FIFO from blocking. A dead host then reads as EOF.
  exec 7<>"$__speculate_fifo" && exec 8<"$__speculate_fifo" 7>&- || exit 0
  if [ -n "$ZSH_VERSION" ]; then builtin read -r -k 1 -t 1 -u 8 __speculate_token
  else builtin read -r -n 1 -t 1 -u 8 __speculate_token
  fi || exit 0
  case $__speculate_token in [0-9]) __speculate_fifo=$__speculate_dir/$__speculate_token ;; *) exit 0 ;; esac
  exec 7<>"$__speculate_fifo.response" && exec 8<"$__speculate_fifo.response" 7>&- || exit 0
  exec 7<>"$__speculate_fifo.request" && exec 9>"$__speculate_fifo.request" 7>&- || exit 0
  {
    builtin printf '%s\0' "$#" "$@" "$PWD" "${BASH_EXECUTION_STRING-$ZSH_EXECUTION_STRING}"
    builtin umask
    builtin printf '\0'
    /usr/bin/env -0
    builtin printf '\0'
  } >&9 || exit 0
  __speculate_last_response=
  __speculate_timeout=2
  while builtin read -r -t "$__speculate_timeout" -u 8 __speculate_token; do
    case $__speculate_token in
      wait) ;;
      'ready '*)
        builtin printf 'confirm\0' >&9 || exit 0
        __speculate_last_response=$__speculate_token
        __speculate_timeout=20
        ;;
      *) builtin printf %s "$__speculate_token"; exit 0 ;;
    esac
  done
  builtin printf 'cancel\0' >&9
  builtin printf %s "$__speculate_last_response"
)

# Sets __speculate_flags to describe the current command's descriptors and sandbox.
__speculate_detect_flags() {
  __speculate_flags=
  # Only Linux guarantees that /dev/fd/0 is the same file as the /dev/null that it refers to.
  if [ -c /dev/fd/0 ] && [ ! -t 0 ] && [ ! -t 1 ] && [ ! -t 2 ]; then __speculate_flags=non-interactive; fi
  if [ -p /dev/fd/1 ] || [ -S /dev/fd/1 ]; then __speculate_flags="$__speculate_flags stdout-pipe"; fi
  if [ -p /dev/fd/2 ] || [ -S /dev/fd/2 ]; then __speculate_flags="$__speculate_flags stderr-pipe"; fi
  if [ /dev/fd/1 -ef /dev/fd/2 ]; then __speculate_flags="$__speculate_flags merged"; fi
  if [ ! -w "$__speculate_dir" ] || { [ -e /proc/self/ns/mnt ] && [ ! /proc/self/ns/mnt -ef "$__speculate_dir/ns" ]; }
  then __speculate_flags="$__speculate_flags sandboxed"
  fi
}

# Prints a job's output for the command "$@" and returns its exit status. On a miss, runs the command.
__speculate_look_up() {
  local __speculate_flags __speculate_response __speculate_output
  __speculate_detect_flags
  __speculate_response=$(__speculate_send_request lookup "$__speculate_flags" "$@") || :
  case $__speculate_response in
    'ready '*)
      # The host died during the commit.
      "$__speculate_node" "$__speculate_recover" "$__speculate_state" "${__speculate_response#ready }" >/dev/null 2>&1 || :
      ;;
    *[!0-9:]*) ;;
    ?*:?*)
      __speculate_output=$__speculate_dir/${__speculate_response%%:*}
      if [ -r "$__speculate_output.out" ]; then
        command -p cat "$__speculate_output.out" || return
        if [ -s "$__speculate_output.err" ]; then command -p cat "$__speculate_output.err" >&2 || return; fi
        return "${__speculate_response##*:}"
      fi
      ;;
  esac
  command "$@"
}

__speculate_install_functions() {
  local __speculate_flags __speculate_programs __speculate_program
  __speculate_detect_flags
  __speculate_programs=$(__speculate_send_request handshake "$__speculate_flags") || :
  while [ "$__speculate_programs" != "${__speculate_programs#* }" ]; do
    __speculate_program=${__speculate_programs%% *}
    __speculate_programs=${__speculate_programs#* }
    case $__speculate_program in '' | *[!A-Za-z0-9_./+-]*) continue ;; esac
    if { typeset -f -- "$__speculate_program" || alias -- "$__speculate_program"; } >/dev/null 2>&1; then
      # The user's function or alias is kept. No lookup will follow, so an in-place job must stop now.
      __speculate_send_request decline '' "$__speculate_program" >/dev/null || :
    else
      eval "function $__speculate_program { __speculate_look_up '$__speculate_program' \"\$@\"; }"
    fi
  done
}

__speculate_install_functions
