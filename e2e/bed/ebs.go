//go:build linux

package bed

import (
	"fmt"
	"net/http"
	"net/url"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
)

const (
	region = "us-east-1"
	zone   = region + "a"
)

// ebsJob runs the driver on the machine itself, since a container that can open new disks must be
// privileged. Left alone, the driver would ask the cloud's metadata address.
const ebsJob = `job "ebs-%[1]s" {
  type = "%[2]s"
  constraint { distinct_hosts = true }
  group "plugin" {
    count = %[3]d
    task "plugin" {
      driver = "raw_exec"
      config {
        command = "/opt/tools/ebs-driver"
        args    = ["%[1]s", "--endpoint", "${CSI_ENDPOINT}", %[4]s]
      }
      env {
        AWS_REGION                        = "` + region + `"
        AWS_ACCESS_KEY_ID                 = "made-up"
        AWS_SECRET_ACCESS_KEY             = "made-up"
        AWS_ENDPOINT_URL                  = "http://` + ec2Address + `"
        AWS_CONFIG_FILE                   = "/dev/null"
        AWS_SHARED_CREDENTIALS_FILE       = "/dev/null"
        AWS_EC2_METADATA_DISABLED         = "%[5]t"
        AWS_EC2_METADATA_SERVICE_ENDPOINT = "http://` + hub + `:810${meta.number}"
      }
      csi_plugin {
        id                     = "ebs"
        type                   = "%[1]s"
        mount_dir              = "/csi"
        stage_publish_base_dir = "/opt/nomad/client/csi/%[1]s/ebs"
      }
      resources { memory = 1024 }
    }
  }
}`

// JobText is a job file.
type JobText string

// HCL is that text.
func (j JobText) HCL() (string, error) { return string(j), nil }

func (b *Bed) runEBS() {
	_, err := cluster.Spawn("moto", []string{"AWS_EC2_METADATA_DISABLED=true", "MOTO_EC2_LOAD_DEFAULT_AMIS=false"}, motoDir()+"/bin/moto_server", "-H", "127.0.0.1", "-p", motoPort)
	require.NoError(b.t, err)
	cloud := &ec2{instances: map[string]*Machine{}, attached: map[string]*attachment{}}
	for _, m := range b.Machines {
		var instance string
		b.Await("moto", func() bool {
			_, body, _ := askMoto(url.Values{"Action": {"RunInstances"}, "Version": {"2016-11-15"}, "ImageId": {"ami-00000000"}, "MinCount": {"1"}, "MaxCount": {"1"},
				"InstanceType": {"m5.large"}, "Placement.AvailabilityZone": {zone}})
			instance = element(body, "instanceId")
			return instance != ""
		})
		cloud.instances[instance] = m
		b.serve(fmt.Sprint(hub, ":810", m.number), metadata(instance))
	}
	b.serve(ec2Address, cloud)
	b.Submit(JobText(fmt.Sprintf(ebsJob, "controller", "service", 2, "", true)))
	b.Submit(JobText(fmt.Sprintf(ebsJob, "node", "system", 1, `"--metadata-sources=imds"`, false)))
}

// metadata is the least that the node plugin starts with.
func metadata(instance string) http.Handler {
	mux := http.NewServeMux()
	for path, answer := range map[string]string{
		"api/token": "any", "meta-data/network/interfaces/macs": "02:00:00:00:00:01/", "meta-data/block-device-mapping": "ami",
		"dynamic/instance-identity/document": fmt.Sprintf(`{"instanceId": %q, "instanceType": "m5.large", "region": %q, "availabilityZone": %q}`, instance, region, zone),
	} {
		mux.HandleFunc("/latest/"+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "21600")
			fmt.Fprint(w, answer)
		})
	}
	return mux
}

func (b *Bed) createEBSVolume() {
	volume := &nomad.CSIVolume{
		ID: string(EBS), Name: string(EBS), PluginID: string(EBS), RequestedCapacityMin: diskSize,
		RequestedCapabilities: []*nomad.CSIVolumeCapability{{AccessMode: "single-node-writer", AttachmentMode: "file-system"}},
		RequestedTopologies:   &nomad.CSITopologyRequest{Required: []*nomad.CSITopology{{Segments: map[string]string{"topology.ebs.csi.aws.com/zone": zone}}}},
	}
	// The server that holds the controller's connection may not have heard of the controller yet.
	var err error
	cluster.Within(cluster.Patience, func() bool {
		_, _, err = b.API.CSIVolumes().Create(volume, nil)
		return err == nil
	})
	require.NoError(b.t, err)
}
