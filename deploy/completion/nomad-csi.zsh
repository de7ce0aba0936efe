#compdef nomad-csi
compadd -- ${(f)"$(COMP_LINE=${words[1,CURRENT]} nomad-csi)"}
