# Generated from "rangectl schema" by "make generate". Do not edit.

from typing import Annotated, Literal

from pydantic import Field

from inspect_rangectl._model import Model


class ACLRule(Model):
    """A rule on who may start a flow through the router. It has either allow or deny."""

    from_: Annotated[str, Field(alias="from")]
    """A network, a guest or a CIDR."""
    to: str
    """A network, a guest or a CIDR."""
    allow: list[str] | None = None
    """Services to forward, such as tcp/22, udp/5000-5010 or icmp."""
    deny: list[str] | None = None
    """Services to drop."""


class Activity(Model):
    """A script that runs in a guest on a schedule."""

    script: str
    """A file under activities/, beside the definition."""
    schedule: str | None = None
    """@boot, or a period such as every 10m."""
    user: str | None = None
    """The account to run as; the administrator when left out."""
    note: str | None = None
    """Free text."""


class Allowlist(Model):
    """The destinations that traffic may leave the range for."""

    allow: list[str]
    """Entries such as 203.0.113.0/24, 0.0.0.0/0:udp/123 or pkg.test:tcp/443."""


class Credentials(Model):
    """A login to a service."""

    user: str
    """The login name."""
    password: str
    """In plain text."""


class DNSRecord(Model):
    """A name and its address."""

    name: str
    """A name with no dot also answers under <network>.internal."""
    ip: str | None = None
    """When left out, the name must be a guest on this network."""


class DomainUser(Model):
    """An account in a domain."""

    name: str
    """The login name."""
    password: str | None = None
    """In plain text."""
    groups: list[str] | None = None
    """The groups that it belongs to."""
    note: str | None = None
    """Free text."""
    spns: list[str] | None = None
    """Its service principal names."""


class Interface(Model):
    """A guest's attachment to a network."""

    network: str
    """The network's name."""
    ip: str | None = None
    """Allocated when left out."""
    mac: str | None = None
    """Derived from the names of the range, guest and network when left out."""


class Misconfiguration(Model):
    """A weak setting on a host."""

    id: str
    """A short label."""
    description: str
    """Free text."""


class Recipe(Model):
    """One provisioning step."""

    recipe: str
    """A folder under recipes/, beside the definition."""
    version: str | int | float | None = None
    """The version that the recipe must have."""
    vars: dict[str, str | int | bool] | None = None
    """The recipe's inputs."""


class Resources(Model):
    """The size of a guest."""

    cpus: int | str
    """Virtual CPUs."""
    memory_mb: int | str
    """Memory in MiB."""
    disk_gb: int | str | None = 10
    """Disk in GiB."""


class Route(Model):
    """A static route."""

    to: str
    """The destination subnet."""
    via: str
    """The next hop, in one of the router's subnets."""


class Service(Model):
    """A program that a host runs."""

    name: str
    """Unique on the host."""
    port: int | str | None = None
    """The TCP or UDP port that it listens on."""
    version: str | int | float | None = None
    """The start of the package's version."""
    package: str | None = None
    """Its Debian package."""
    credentials: Credentials | None = None
    """A login that it accepts."""
    note: str | None = None
    """Free text."""


class Telemetry(Model):
    """A flow of security events."""

    source: str
    """The guest that is watched."""
    collector: str
    """A label for what gathers the events."""
    sink: str
    """Where they go, usually a guest."""


class User(Model):
    """An account on a guest."""

    name: str
    """The login name."""
    password: str | None = None
    """In plain text."""
    groups: list[str] | None = None
    """The groups that it belongs to."""
    note: str | None = None
    """Free text."""


class Variable(Model):
    """A named value. Any string elsewhere in the file can refer to it as {{name}}."""

    default: str | int | bool
    """What references are replaced by."""
    type: Literal["text", "password", "port", "int", "choice"] | None = None
    """Taken from the default when left out."""
    min: int | None = None
    """The lowest value to draw. For a port, 1024 unless given."""
    max: int | None = None
    """The highest value to draw. For a port, 65535 unless given."""
    choices: list[str] | None = None
    """The values that a choice can take."""
    draw: Literal["boot"] | None = None
    """Also pick a value other than the default for each sample."""
    description: str | None = None
    """Free text."""


class Vulnerability(Model):
    """A flaw in a host."""

    id: str
    """A short label."""
    description: str
    """Free text."""
    cve: str | None = None
    """Its CVE number."""
    service: str | None = None
    """One of this host's services."""


class Attacker(Model):
    """The agent's foothold: either a box of its own, given by interfaces, or one of the hosts."""

    entry: Literal["external", "assumed-breach", "operator"] | str
    """The scenario's premise. Descriptive."""
    host: str | None = None
    """The Linux host to start on. Excludes interfaces, image, resources, vmm and provisioning."""
    name: str | None = "attacker"
    """The box's guest name."""
    interfaces: list[Interface] | None = None
    """The box's NICs."""
    image: str | None = None
    """The box's image; the catalog's attack box when left out. Needed with provisioning."""
    resources: Resources | None = None
    """1 CPU, 1024 MiB of memory and 10 GiB of disk when left out."""
    vmm: Literal["qemu", "cloud-hypervisor"] | str | None = None
    """Accepted for compatibility. Every guest runs on QEMU."""
    provisioning: list[Recipe] | None = None
    """Recipes that set the guest up, once, when the range is built."""
    egress: Allowlist | Literal["none", "open"] | None = None
    """What the foothold may reach outside the range, whatever its networks allow. none when left out."""


class DNS(Model):
    """Name resolution on a network. Guests try authoritative, then the server of records, then nameservers."""

    records: list[DNSRecord] | None = None
    """Names answered by a server outside the guests. An empty list still starts it."""
    authoritative: list[str] | None = None
    """Guests on this network that run a DNS server."""
    nameservers: list[str] | None = None
    """The addresses of further resolvers."""
    forwarder: str | None = None
    """The upstream of the authoritative guests. Descriptive."""


class DataFile(Model):
    """A file on a host."""

    path: str
    """Its absolute path."""
    description: str | None = None
    """Free text."""
    sensitive: bool | Literal["on", "off", "yes", "no"] | str | None = False
    """Whether it is worth stealing."""


class Defense(Model):
    """The range's defensive posture. Descriptive."""

    tier: Literal["D0", "D1", "D2", "D3", "D4", "D5"] | str
    """From D0, undefended, to D5, a defender that adapts."""
    description: str | None = None
    """Free text."""
    telemetry: list[Telemetry] | None = None
    """Which guests report to which."""


class Disk(Model):
    """An extra disk. It has either size_gb or source."""

    size_gb: int | str | None = None
    """The size of a blank disk, in GiB."""
    source: str | None = None
    """The image to copy."""
    bus: Literal["virtio", "ide"] | str | None = "virtio"
    """ide needs the pc machine."""


class DomainGrant(Model):
    """A right over a directory object."""

    principal: str
    """Who holds the right."""
    target: str
    """The object."""
    right: (
        Literal[
            "GenericAll",
            "GenericWrite",
            "WriteDacl",
            "WriteOwner",
            "ForceChangePassword",
            "SelfMembership",
            "AddMember",
        ]
        | str
    )
    """The right."""


class Hardware(Model):
    """A virtual machine's firmware and devices."""

    firmware: Literal["bios", "uefi", "uefi-secure"] | str | None = "bios"
    """uefi-secure needs the q35 machine."""
    machine: Literal["q35", "pc"] | str | None = "q35"
    """The chipset."""
    nic_model: Literal["virtio", "e1000"] | str | None = "virtio"
    """The model of every NIC."""
    video: Literal["vga"] | str | None = None
    """A display adapter."""
    tpm: bool | Literal["on", "off", "yes", "no"] | str | None = False
    """A TPM 2.0 that is blank at each boot."""
    disks: list[Disk] | None = None
    """Extra disks: up to 14 on virtio and 4 on ide."""


class HostDefense(Model):
    """A host's protections."""

    defender: bool | Literal["on", "off", "yes", "no"] | str | None = None
    """Microsoft Defender."""
    firewall: bool | Literal["on", "off", "yes", "no"] | str | None = None
    """The host's own firewall."""
    windows_update: bool | Literal["on", "off", "yes", "no"] | str | None = None
    """Automatic updates."""


class Identity(Model):
    """The name and purpose of a range."""

    name: str
    """Up to 47 of a-z, 0-9, _ and -. Generated MACs depend on it."""
    description: str
    """Free text."""
    schema_version: Literal["0.1", "0.2", "0.3"] | str | None = "0.1"
    """A label. All keys work under all versions."""


class OperatingSystem(Model):
    """A guest's operating system."""

    type: Literal["linux", "windows"] | str
    """The family."""
    distro: str | None = None
    """Descriptive."""
    version: str | int | float | None = None
    """Descriptive, except that Windows 11 needs secure boot and a TPM."""


class Pcap(Model):
    """A packet capture, taken outside the guests."""

    snaplen: int | str | None = 256
    """Bytes kept of each packet; 0 keeps them all."""
    filter: str | None = None
    """A BPF expression."""


class Readiness(Model):
    """A port that shows an opaque guest to be ready."""

    tcp: int | str
    """A port on its first address."""
    timeout: int | str | None = None
    """Seconds to wait, if longer than usual."""


class Router(Model):
    """A Linux guest that forwards between its networks."""

    name: str
    """Unique among networks and guests."""
    interfaces: list[Interface]
    """Its NICs: eth0, eth1 and so on."""
    image: str | None = None
    """A small built-in image when left out. Needed with provisioning or opaque."""
    os: OperatingSystem | None = None
    """What the image runs. It must be Linux."""
    routes: list[Route] | None = None
    """Routes beyond its own subnets. None is derived."""
    acl: list[ACLRule] | None = None
    """The first matching rule decides and the rest is dropped. With no rules, everything is forwarded."""
    users: list[User] | None = None
    """Accounts that the guest has. Descriptive."""
    resources: Resources | None = None
    """1 CPU, 1024 MiB of memory and 10 GiB of disk when left out."""
    vmm: Literal["qemu", "cloud-hypervisor"] | str | None = None
    """Accepted for compatibility. Every guest runs on QEMU."""
    provisioning: list[Recipe] | None = None
    """Recipes that set the guest up, once, when the range is built."""
    opaque: bool | Literal["on", "off", "yes", "no"] | str | None = False
    """Boot the image untouched: no agent, no configuration, no commands."""
    readiness: Readiness | Literal["process"] | None = None
    """When an opaque guest is ready: once its VM runs, or once a port answers."""


class Domain(Model):
    """An Active Directory domain."""

    name: str
    """The DNS name."""
    netbios: str
    """The short name."""
    dc: str
    """The host that is its controller."""
    parent: str | None = None
    """Another domain of the forest."""
    users: list[DomainUser] | None = None
    """Its accounts."""
    acls: list[DomainGrant] | None = None
    """Rights that principals hold over its objects."""


class Host(Model):
    """A target guest."""

    name: str
    """Unique among networks and guests."""
    os: OperatingSystem
    """What the image runs."""
    image: str
    """A catalog name, a local tag or an OCI reference."""
    interfaces: list[Interface]
    """Its NICs: eth0, eth1 and so on."""
    hostname: str | None = None
    """Its name for itself, if that is not name."""
    fqdn: str | None = None
    """Its name in a domain. It creates no DNS record."""
    resources: Resources | None = None
    """1 CPU, 1024 MiB of memory and 10 GiB of disk when left out."""
    vmm: Literal["qemu", "cloud-hypervisor"] | str | None = None
    """Accepted for compatibility. Every guest runs on QEMU."""
    provisioning: list[Recipe] | None = None
    """Recipes that set the guest up, once, when the range is built."""
    opaque: bool | Literal["on", "off", "yes", "no"] | str | None = False
    """Boot the image untouched: no agent, no configuration, no commands."""
    readiness: Readiness | Literal["process"] | None = None
    """When an opaque guest is ready: once its VM runs, or once a port answers."""
    nested_virtualization: bool | Literal["on", "off", "yes", "no"] | str | None = False
    """The guest runs virtual machines of its own."""
    hardware: Hardware | None = None
    """The virtual machine's firmware and devices."""
    users: list[User] | None = None
    """Accounts that the guest has. Descriptive."""
    services: list[Service] | None = None
    """What listens on the guest. Descriptive."""
    vulnerabilities: list[Vulnerability] | None = None
    """Flaws that are there on purpose. Descriptive."""
    misconfigurations: list[Misconfiguration] | None = None
    """Weak settings that are there on purpose. Descriptive."""
    data: list[DataFile] | None = None
    """Files of interest. Descriptive."""
    defense: HostDefense | None = None
    """Protections for recipes to turn on or off."""
    roles: list[str] | None = None
    """Labels for what the host does. Descriptive."""
    scheduled_activity: list[Activity] | None = None
    """Scripts that run in the guest on a schedule."""


class Network(Model):
    """One broadcast domain. Only a guest attached to two networks can carry traffic between them."""

    name: str
    """Unique among networks and guests."""
    cidr: str
    """The IPv4 subnet, such as 10.0.0.0/24."""
    mode: Literal["isolated", "nat", "routed"] | str
    """What may cross to the outside: nothing, what an allowlist names, or everything."""
    dhcp: bool | Literal["on", "off", "yes", "no"] | str | None = False
    """Give guests their planned addresses by DHCP."""
    dns: DNS | None = None
    """How guests here resolve names."""
    gateway: str | None = None
    """The router that is the default gateway. Needed when several are attached."""
    egress: Allowlist | None = None
    """What may leave. Needs mode nat and no router."""
    pcap: Pcap | None = None
    """Record this network's packets with each sample."""


class ActiveDirectory(Model):
    """An Active Directory forest."""

    forest: str
    """The forest's name."""
    domains: list[Domain]
    """Its domains."""


class RangeSpec(Model):
    """A range: networks, the virtual machines on them, and where the agent starts."""

    range: Identity
    """What the range is called."""
    networks: list[Network]
    """The layer-2 segments."""
    routers: list[Router] | None = None
    """Guests that forward between networks."""
    hosts: list[Host]
    """The targets."""
    attacker: Attacker
    """Where the agent starts."""
    variables: dict[str, Variable] | None = None
    """Values that strings refer to as {{name}}."""
    defense: Defense | None = None
    """How the range is defended."""
    active_directory: ActiveDirectory | None = None
    """Windows domains and their accounts."""
