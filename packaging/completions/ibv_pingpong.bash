# shellcheck shell=bash
# Completion for ibv_pingpong and the drop-in commands. The flags come from their own help.

_ibv_pingpong() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words
    local command=("${COMP_WORDS[0]}")
    # Readline makes three words of --name=value.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $current != = ]] || current=
    [[ ${command[0]##*/} != ibv_pingpong || $COMP_CWORD == 1 ]] || command+=("${COMP_WORDS[1]}")

    case ${command[*]##*/}/$previous/$current in
    ibv_pingpong/*) words='rc uc ud srq xrc serve mesh doctor selftest sim --help --version' ;;
    */-d/* | */--ib-dev/*)
        words=$(command ls /sys/class/infiniband 2>/dev/null)
        [[ ${command[1]-} != selftest && ${LD_PRELOAD-} != *libsim0* ]] || words+=' sim0'
        ;;
    */-m/* | */--mtu/*) words='256 512 1024 2048 4096' ;;
    */--op/*) words='send write read fetch-add compare-swap' ;;
    */--adapter/*) words="list $("${command[@]}" --adapter list | sed -nE 's/^([a-z0-9_-]+): .*/\1/p')" ;;
    */--hostfile/* | */--baseline/* | */--report/* | */--prometheus/*) words=$(compgen -f -- "$current") ;;
    */--link/*) words='ib roce' ;;
    */--port-state/*) words='active down init armed' ;;
    */*/-*) words=$("${command[@]}" --help 2>/dev/null | sed -nE 's/^ {2,8}(-., )?(--[a-z_0-9-]+).*/\2/p') ;;
    *\ sim/*) words=$(compgen -c -- "$current") ;;
    *) words=$(compgen -A hostname -- "$current") ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -F _ibv_pingpong ibv_pingpong ibv_rc_pingpong ibv_uc_pingpong ibv_ud_pingpong ibv_srq_pingpong ibv_xsrq_pingpong
