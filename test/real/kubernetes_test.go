//go:build real

package real_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func TestKubernetesAcceptsTheChart(t *testing.T) {
	cluster := startAPIServer(t)
	cluster.defineKind(t, "keda.sh", "v1alpha1", "ScaledObject")
	cluster.defineKind(t, "monitoring.coreos.com", "v1", "ServiceMonitor")
	cluster.defineKind(t, "monitoring.coreos.com", "v1", "PrometheusRule")
	cluster.create(t, "/apis/scheduling.k8s.io/v1/priorityclasses", `{"metadata": {"name": "telemetry"}, "value": 1}`)

	for name, deployments := range map[string]int{"minimal": 1, "full": 3} {
		t.Run(name, func(t *testing.T) {
			cluster.create(t, "/api/v1/namespaces",
				`{"metadata": {"name": "`+name+`", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`)
			run(t, "helm", "install", "tailrace", chart, "--kubeconfig", cluster.kubeconfig, "--namespace", name, "--values", chartValues(name))

			// No controller runs, so the test offers the pods to admission itself.
			body, err := cluster.call(t.Context(), http.MethodGet, "/apis/apps/v1/namespaces/"+name+"/deployments", "")
			testbed.Check(t, err)
			var list struct {
				Items []struct {
					Spec struct {
						Template struct{ Spec json.RawMessage }
					}
				}
			}
			testbed.Check(t, json.Unmarshal(body, &list))
			if len(list.Items) != deployments {
				t.Fatalf("%d deployments, want %d", len(list.Items), deployments)
			}
			for _, deployment := range list.Items {
				cluster.create(t, "/api/v1/namespaces/"+name+"/pods",
					fmt.Sprintf(`{"metadata": {"generateName": "pod-"}, "spec": %s}`, deployment.Spec.Template.Spec))
			}
		})
	}

	// Helm 4 applies on the server by default, and Helm 3 always patches from the client.
	for _, serverSide := range []bool{true, false} {
		t.Run(fmt.Sprint("autoscaling with server-side=", serverSide), func(t *testing.T) {
			upgradesKeepTheReplicas(t, cluster, serverSide)
		})
	}
}

func upgradesKeepTheReplicas(t *testing.T, cluster *apiServer, serverSide bool) {
	namespace := fmt.Sprint("server-side-", serverSide)
	cluster.create(t, "/api/v1/namespaces", `{"metadata": {"name": "`+namespace+`"}}`)
	names := []string{"tailrace", "tailrace-gateway"}
	deployments := "/apis/apps/v1/namespaces/" + namespace + "/deployments/"

	helm := func(args ...string) {
		t.Helper()
		run(t, "helm", append(args, "--kubeconfig", cluster.kubeconfig, "--namespace", namespace, fmt.Sprint("--server-side=", serverSide))...)
	}
	upgrade := func(settings string) {
		t.Helper()
		helm("upgrade", "--install", "tailrace", chart, "--values", chartValues("minimal"), "--set", "gateway.enabled=true,"+settings)
	}
	// No controller runs, so the test writes the count in the way that an autoscaler does.
	scale := func(replicas int) {
		t.Helper()
		for _, name := range names {
			_, err := cluster.call(t.Context(), http.MethodPut, deployments+name+"/scale?fieldManager=autoscaler",
				fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"replicas": %d}}`, name, replicas))
			testbed.Check(t, err)
		}
	}
	expect := func(after string, want int) {
		t.Helper()
		for _, name := range names {
			body, err := cluster.call(t.Context(), http.MethodGet, deployments+name, "")
			testbed.Check(t, err)
			var deployment struct{ Spec struct{ Replicas int } }
			testbed.Check(t, json.Unmarshal(body, &deployment))
			if got := deployment.Spec.Replicas; got != want {
				t.Errorf("after %s, %s has %d replicas, want %d", after, name, got, want)
			}
		}
	}
	const autoscaling = "autoscaling.enabled=true,autoscaling.partitions=48,autoscaling.trigger=kafka,gateway.autoscaling.enabled=true"

	upgrade("replicas=5,gateway.replicas=5")
	upgrade(autoscaling)
	expect("turning autoscaling on", 5)
	upgrade(autoscaling)
	expect("an upgrade before the autoscaler has acted", 5)
	scale(7)
	upgrade(autoscaling)
	expect("an upgrade after the autoscaler has acted", 7)

	if serverSide {
		// This applies the last manifest after the count has moved, as does an upgrade that races with the autoscaler.
		scale(9)
		helm("rollback", "tailrace", "4")
		expect("a rollback", 9)
	}

	run(t, "helm", "uninstall", "tailrace", "--kubeconfig", cluster.kubeconfig, "--namespace", namespace)
	upgrade(autoscaling)
	scale(7)
	upgrade(autoscaling)
	scale(9)
	helm("rollback", "tailrace", "1")
	expect("a rollback of a release that was always autoscaled", 9)
}

// apiServer is a Kubernetes control plane with no controllers and no nodes.
type apiServer struct {
	url, token, kubeconfig string
	client                 *http.Client
}

func startAPIServer(t *testing.T) *apiServer {
	t.Helper()
	dir := t.TempDir()
	etcd, peer := "http://"+servers.FreeAddr(), "http://"+servers.FreeAddr()
	start(t, servers.Answers(etcd+"/health"), "etcd", "--data-dir", filepath.Join(dir, "etcd"),
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)

	certificate, err := servers.NewCertificate(dir)
	testbed.Check(t, err)
	port := strconv.Itoa(servers.FreePort())
	a := &apiServer{
		url:    "https://127.0.0.1:" + port,
		token:  rand.Text(),
		client: &http.Client{Transport: &http.Transport{TLSClientConfig: trusting(t, certificate.CertFile)}},
	}
	a.kubeconfig = writeFile(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(`
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`, a.url, certificate.CertFile, a.token))

	ready := func(ctx context.Context) error {
		_, err := a.call(ctx, http.MethodGet, "/readyz", "")
		return err
	}
	start(t, ready, "kube-apiserver", "--etcd-servers", etcd,
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port,
		"--endpoint-reconciler-type", "none", // it refuses a loopback address
		"--service-cluster-ip-range", "192.0.2.0/24",
		"--tls-cert-file", certificate.CertFile, "--tls-private-key-file", certificate.KeyFile,
		"--service-account-issuer", a.url,
		"--service-account-key-file", certificate.CertFile, "--service-account-signing-key-file", certificate.KeyFile,
		"--token-auth-file", writeFile(t, filepath.Join(dir, "tokens"), a.token+",test,test,system:masters"))
	return a
}

func (a *apiServer) call(ctx context.Context, method, path, document string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, a.url+path, strings.NewReader(document))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+a.token)
	request.Header.Set("Content-Type", "application/yaml")
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, body)
	}
	return body, err
}

func (a *apiServer) create(t *testing.T, collection, document string) {
	t.Helper()
	_, err := a.call(t.Context(), http.MethodPost, collection, document)
	testbed.Check(t, err)
}

// defineKind stands in for an operator's definition. It accepts any content.
func (a *apiServer) defineKind(t *testing.T, group, version, kind string) {
	t.Helper()
	plural := strings.ToLower(kind) + "s"
	a.create(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`
metadata: {name: %[4]s.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: %[3]s, plural: %[4]s}
  versions:
    - name: %[2]s
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`, group, version, kind, plural))
	testbed.Eventually(t, "the API server to offer "+kind, func() bool {
		resources, err := a.call(t.Context(), http.MethodGet, "/apis/"+group+"/"+version, "")
		return err == nil && strings.Contains(string(resources), plural)
	})
}
