# shellcheck shell=bash
# Completion of dlrun for bash 4 or later. The program says what fits; see cli/complete.lua.

_dlrun() {
  local line=${COMP_LINE:0:COMP_POINT} words=() word index lines
  # bash also splits at = and :, which are parts of words here.
  for ((index = 0; index <= COMP_CWORD; index++)); do
    if ((index == 0)) || [[ $line == [[:space:]]* ]]; then words+=(""); fi
    line=${line#"${line%%[![:space:]]*}"}
    word=${COMP_WORDS[index]:0:${#line}}
    words[${#words[@]} - 1]+=$word
    line=${line:${#word}}
  done

  # If dlrun is a link to a checkout's ./run, a Tab must not install anything.
  mapfile -t lines < <(DLR_INSTALL=0 "${1/#\~\//$HOME/}" --complete "${words[@]:1}" 2>/dev/null)
  local kept=${words[${#words[@]} - 1]%"$2"}
  COMPREPLY=()
  for line in "${lines[@]:1}"; do
    word=${line%%$'\t'*}
    COMPREPLY+=("${word#"$kept"}")
  done
  case ${lines[0]:-files} in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
    scripts)
      compopt -o filenames -o plusdirs
      mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -X '!*.lua' -- "$2")
      ;;
  esac
}

complete -F _dlrun dlrun
