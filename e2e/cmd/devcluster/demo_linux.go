package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/bed"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
)

func getDemoTools(dir string) error {
	return errors.Join(cluster.GetDocker(), bed.GetPackage(".", dir))
}

func demo(tools cluster.Tools) {
	fmt.Printf("Starting three machines with Nomad %s, ACLs, mutual TLS, Docker and a file share (about a minute)...\n", tools.Release)
	b := bed.Start(console{}, tools, bed.Options{Plain: true})
	b.RunPlugins(bed.Share)
	m1, m3 := b.Machines[0], b.Machines[2]
	b.RunJobs(m1, jobs.Writer{}, bed.Share)
	show := func(m *bed.Machine, code int, line string) {
		fmt.Printf("\n%s# %s\n", m.Name, line)
		require.Equal(console{}, code, m.Show(os.Stdout, line, "NOMAD_TOKEN="+b.Manager))
	}

	fmt.Print("\n== A plain cluster, where a job writes to the share on m1.\n")
	show(m1, 2, "nomad-csi csi protection")

	fmt.Print("\n== One command on each machine.\n")
	for _, m := range b.Machines {
		show(m, 0, "nomad-csi csi setup -yes")
	}
	fmt.Printf("\nThe job has written all along. Its longest gap was %.2f s.\n", b.LongestGap(bed.Share).Seconds())

	fmt.Print("\n== The proof: m3 loses the servers, and still reaches the share.\n")
	m1.Put("/root/scratch.hcl", 0o644, bed.VolumeFile("scratch", bed.Share))
	show(m1, 0, "nomad-csi csi drill -volume-file /root/scratch.hcl -fault partition -yes -node "+m3.Name)
	require.Empty(console{}, b.Damage(), "the checker found damage")
}
