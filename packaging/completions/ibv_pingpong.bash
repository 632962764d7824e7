# shellcheck shell=bash
# Completion for ibv_pingpong and the drop-in commands. The options and their values come from the help.

_ibv_pingpong() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words
    local first=0 at
    # After `sim --`, one of our commands is completed as if it stood alone.
    for ((at = 2; at < COMP_CWORD - 1; at++)); do
        [[ ${COMP_WORDS[at]} != -- || ${COMP_WORDS[at + 1]##*/} != ibv_*pingpong ]] || first=$((at + 1))
    done
    local command=("${COMP_WORDS[first]}")
    # Readline makes three words of --name=value.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $current != = ]] || current=
    [[ ${command[0]##*/} != ibv_pingpong || $COMP_CWORD == $((first + 1)) ]] || command+=("${COMP_WORDS[first + 1]}")

    local help value
    help=$("${command[@]}" --help 2>/dev/null)
    # This is what the help calls the value of the previous option, if that takes one.
    [[ $previous =~ ^-[-[:alnum:]_]+$ ]] &&
        value=$(sed -nE "s/^ {2,8}($previous, --[-a-z_]+|(-., )?$previous)[ =]([^ ]+).*/\3/p" <<<"$help")

    case ${command[*]##*/}/${value-}/$current in
    ibv_pingpong/*) words='rc uc ud srq xrc srd serve mesh report doctor selftest sim --help --version' ;;
    */DEV/* | */'<dev>'/*)
        words=$(command ls /sys/class/infiniband 2>/dev/null)
        [[ ${command[1]-} != selftest && ${LD_PRELOAD-} != *libsim0* ]] || words+=' sim0'
        ;;
    */FILE/*) words=$(compgen -f -- "$current") ;;
    */NAME\|list/*) words="list $("${command[@]}" --adapter list | sed -nE 's/^([a-z0-9_-]+): .*/\1/p')" ;;
    */*\|*/*) words=$(tr '|' '\n' <<<"$value" | grep -v '[[:upper:]]') ;;
    */*/-*) words=$(sed -nE 's/^ {2,8}(-., )?(--[a-z_0-9-]+).*/\2/p' <<<"$help") ;;
    *\ report/*) words=$(compgen -f -- "$current") ;;
    *\ sim/*) words=$(compgen -c -- "$current") ;;
    *) words=$(compgen -A hostname -- "$current") ;;
    esac
    # The drop-ins' help is in the originals' form, which lists no choices.
    [[ $previous != -m && $previous != --mtu ]] || words='256 512 1024 2048 4096'
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -F _ibv_pingpong ibv_pingpong ibv_rc_pingpong ibv_uc_pingpong ibv_ud_pingpong ibv_srq_pingpong ibv_xsrq_pingpong
