//! What a plan makes of a kind that it does not read: harmless, mistyped, or one that may make pods or claims.

use super::readers::READERS;
use crate::text::{suggestion, truncate};

/// What is known of a kind that a plan does not read.
pub enum Unread {
    Harmless,
    MayMakePods,
}

/// Every kind that can be applied in each of Kubernetes' own groups, besides those that a plan reads. A test holds this
/// against the API server's discovery.
#[rustfmt::skip]
const BUILT_IN: &[(&str, &str)] = &[
    ("", "Binding ComponentStatus ConfigMap Endpoints Event Node PodTemplate ReplicationController Secret Service \
          ServiceAccount"),
    ("admissionregistration.k8s.io", "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding \
          MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
          ValidatingWebhookConfiguration"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    ("apps", "ControllerRevision"),
    ("authentication.k8s.io", "SelfSubjectReview TokenReview"),
    ("authorization.k8s.io", "LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview"),
    ("autoscaling", ""),
    ("batch", ""),
    ("certificates.k8s.io", "CertificateSigningRequest ClusterTrustBundle PodCertificateRequest"),
    ("coordination.k8s.io", "Lease LeaseCandidate"),
    ("discovery.k8s.io", "EndpointSlice"),
    ("events.k8s.io", "Event"),
    ("flowcontrol.apiserver.k8s.io", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io", "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR"),
    ("node.k8s.io", ""),
    ("policy", "PodDisruptionBudget PodSecurityPolicy"),
    ("rbac.authorization.k8s.io", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    ("resource.k8s.io", "DeviceTaintRule ResourceClaim ResourceClaimTemplate ResourceSlice"),
    ("scheduling.k8s.io", "CompositePodGroup PodGroup Workload"),
    ("storage.k8s.io", "CSIDriver CSINode CSIStorageCapacity VolumeAttachment VolumeAttributesClass"),
];

/// The built-in kinds that change where pods run, in ways that a plan does not simulate.
const BUILT_IN_WITH_PODS: [&str; 3] = ["Binding", "Node", "ReplicationController"];

/// Custom resources that make no pods and no claims, by their group and its subgroups. `*` is every kind.
#[rustfmt::skip]
const HARMLESS: &[(&str, &str)] = &[
    // Monitoring
    ("monitoring.coreos.com", "AlertmanagerConfig PodMonitor Probe PrometheusRule ScrapeConfig ServiceMonitor"),
    ("monitoring.googleapis.com", "ClusterPodMonitoring ClusterRules PodMonitoring Rules"),
    ("monitoring.grafana.com", "PodLogs"),
    ("azmonitoring.coreos.com", "PodMonitor ServiceMonitor"),
    ("operator.victoriametrics.com", "VMAlertmanagerConfig VMNodeScrape VMPodScrape VMProbe VMRule VMScrapeConfig \
          VMServiceScrape VMStaticScrape VMUser"),
    ("integreatly.org", "GrafanaAlertRuleGroup GrafanaContactPoint GrafanaDashboard GrafanaDatasource GrafanaFolder"),
    // Certificates and secrets
    ("cert-manager.io", "*"),
    ("external-secrets.io", "*"),
    ("bitnami.com", "SealedSecret"),
    ("secrets-store.csi.x-k8s.io", "*"),
    ("secrets.hashicorp.com", "*"),
    // Networks
    ("gateway.networking.k8s.io", "BackendTLSPolicy GRPCRoute GatewayClass HTTPRoute ReferenceGrant TCPRoute TLSRoute UDPRoute"),
    ("networking.istio.io", "*"),
    ("security.istio.io", "*"),
    ("telemetry.istio.io", "*"),
    ("linkerd.io", "*"),
    ("traefik.io", "*"),
    ("traefik.containo.us", "*"),
    ("projectcontour.io", "HTTPProxy TLSCertificateDelegation"),
    ("configuration.konghq.com", "*"),
    ("cilium.io", "CiliumClusterwideNetworkPolicy CiliumNetworkPolicy"),
    ("projectcalico.org", "GlobalNetworkPolicy NetworkPolicy"),
    ("k8s.cni.cncf.io", "NetworkAttachmentDefinition"),
    ("metallb.io", "BGPAdvertisement IPAddressPool L2Advertisement"),
    ("externaldns.k8s.io", "DNSEndpoint"),
    ("networking.gke.io", "FrontendConfig ManagedCertificate"),
    ("cloud.google.com", "BackendConfig"),
    ("elbv2.k8s.aws", "*"),
    ("route.openshift.io", "Route"),
    ("security.openshift.io", "SecurityContextConstraints"),
    // Storage and backups
    ("snapshot.storage.k8s.io", "VolumeSnapshotClass VolumeSnapshotContent"),
    ("velero.io", "BackupStorageLocation Schedule VolumeSnapshotLocation"),
    // What the operators that a plan reads keep inside their databases
    ("postgresql.cnpg.io", "Backup ClusterImageCatalog Database DatabaseRole ImageCatalog Publication ScheduledBackup \
          Subscription"),
    ("barmancloud.cnpg.io", "ObjectStore"),
    ("kafka.strimzi.io", "KafkaConnector KafkaRebalance KafkaTopic KafkaUser"),
    ("stackconfigpolicy.k8s.elastic.co", "StackConfigPolicy"),
];

/// Fails for a kind that its group does not have, and for a group that cannot exist.
pub fn of_unread(group: &str, kind: &str) -> Result<Unread, String> {
    if let Some((_, others)) = BUILT_IN.iter().find(|(known, _)| *known == group) {
        if others.split_whitespace().any(|known| known == kind) {
            return Ok(if BUILT_IN_WITH_PODS.contains(&kind) { Unread::MayMakePods } else { Unread::Harmless });
        }
        return Err(mistyped(group, kind));
    }
    // A custom resource's group is a domain.
    if !group.contains('.') {
        return Err(mistyped(group, kind));
    }
    let is_within = |known: &str| group.strip_suffix(known).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let mut harmless =
        HARMLESS.iter().filter(|(known, _)| is_within(known)).flat_map(|(_, kinds)| kinds.split_whitespace());
    Ok(if harmless.any(|known| known == "*" || known == kind) { Unread::Harmless } else { Unread::MayMakePods })
}

fn mistyped(group: &str, kind: &str) -> String {
    let others = BUILT_IN.iter().flat_map(|(group, kinds)| kinds.split_whitespace().map(move |kind| (*group, kind)));
    let mut all = READERS.iter().map(|reader| (reader.group, reader.kind)).chain(others);
    let name_of = |group: &str| if group.is_empty() { "v1".into() } else { truncate(group, 253) };
    let hint = match all.clone().find(|(_, known)| *known == kind) {
        Some((own, _)) => format!("; it is in {}", name_of(own)),
        None => suggestion(&truncate(kind, 64), all.by_ref().map(|(_, known)| known)),
    };
    format!("the kind or the apiVersion is mistyped, as {} has no such kind{hint}", name_of(group))
}
