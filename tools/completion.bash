# shellcheck shell=bash
# Bash completion for all the fedavg programs. Options come from --help, so they cannot fall behind.
_fedavg() {
    local words=
    case ${1##*/}:$COMP_CWORD:$2 in
    *:*:-*) words=$("$1" --help | grep -o -- '--[a-z][a-z-]*' | sort -u) ;;
    fedavg_inspect:1:*) words='show verify diff audit' ;;
    fedavg_data:1:*) words='describe partitions split pack generate' ;;
    fedavg_privacy:1:*) words='budget exposure keygen' ;;
    fedavg_site:1:*) words='init run list submit approve cancel withdraw' ;;
    fedavg_fetch:1:*) words='cifar10 resnet18 resnet50 enet0' ;;
    esac
    case ${3-} in
    --device) words=cpu ;;
    --table) words='text markdown latex' ;;
    --precision) words='float32 mixed' ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}
complete -o default -F _fedavg fedavg_{average,bench,convert,data,eval,fetch,inspect,launch,privacy,report,site,status,worker}
