complete -c nomad-csi -f -a "(env COMP_LINE=(commandline -cp) nomad-csi)"
