use anyhow::Result;
use clap::Parser;
use softhca_types::{DeviceSpec, FabricConfig, Lid, Mtu};

use super::*;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    options: FabricOptions,
    #[arg(long)]
    address: Vec<IpAddr>,
}

fn parse(line: &str) -> Result<Line> {
    Ok(Line::try_parse_from(
        format!("softhca {line}").split_whitespace(),
    )?)
}

fn resolve(line: &str) -> Result<FabricConfig> {
    let line = parse(line)?;
    line.options.settings()?.resolve(&line.address)
}

fn resolve_file(text: &str, options: &str) -> Result<FabricConfig> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("fabric.toml");
    std::fs::write(&path, text)?;
    std::fs::write(directory.path().join("small.toml"), "limits.max_qp = 4")?;
    resolve(&format!("--config {} {options}", path.display()))
}

fn gids(device: &DeviceSpec) -> String {
    Vec::from_iter(device.gids.iter().map(|gid| gid.ip().to_string())).join(" ")
}

fn names(fabric: &FabricConfig) -> String {
    let name = |device: &DeviceSpec| format!("{}/{}", device.node, device.name);
    Vec::from_iter(fabric.devices.iter().map(name)).join(" ")
}

#[test]
fn the_default_fabric_is_one_roce_device_on_loopback() {
    let fabric = resolve("").unwrap();
    assert_eq!(names(&fabric), "0/softhca0");
    let device = &fabric.devices[0];
    assert_eq!(gids(device), "127.0.0.1 127.0.0.1 ::1 127.0.0.1");
    assert_eq!((device.lid, device.active_mtu), (Lid(0), Mtu::Mtu4096));
    assert!(device.public_addresses.is_empty());
}

#[test]
fn devices_of_all_nodes_differ_in_address_lid_and_guid() {
    let line = "--nodes 2 --devices 2 --device-name mlx5_3 --profile rxe --link InfiniBand";
    let fabric = resolve(line).unwrap();
    assert_eq!(names(&fabric), "0/mlx5_3 0/mlx5_4 1/mlx5_3 1/mlx5_4");
    let last = &fabric.devices[3];
    assert_eq!(gids(last), "fe80::273:6800:0:4 127.0.0.4 fd73:6f66:7400::4");
    assert_eq!((last.lid, last.guid), (Lid(4), 0x0273_6800_0000_0004));
}

#[test]
fn addresses_fill_the_gid_table() {
    let fabric = resolve("--address 127.0.0.2 --address 127.0.0.3").unwrap();
    let expected = "127.0.0.2 127.0.0.2 127.0.0.2 127.0.0.2 127.0.0.3";
    assert_eq!(gids(&fabric.devices[0]), expected);
    assert_eq!(fabric.devices[0].netdev, "lo");

    let fabric = resolve("--devices 2 --address 127.0.0.2 --address 127.0.0.3").unwrap();
    assert_eq!(gids(&fabric.devices[1]), ["127.0.0.3"; 4].join(" "));
}

#[test]
fn impossible_options_are_refused() {
    for (line, expected) in [
        (
            "--devices 2 --address 127.0.0.2",
            "softhca1 of node 0 has no address",
        ),
        ("--address 127.0.0.2 --address 127.0.0.2", "given twice"),
        (
            "--address 0.0.0.0",
            "no network interface has the address 0.0.0.0",
        ),
        ("--nodes 100 --devices 2", "at most 128 devices"),
        ("--device-name ../x", "is not a name"),
        ("--timer-scale 0", "is not a number from"),
        ("--profile e180", r#"did you mean "e810""#),
        ("--profile missing.toml", "missing.toml: No such file"),
    ] {
        let error = resolve(line).unwrap_err().to_string();
        assert!(error.contains(expected), "{line}: {error}");
    }
}

const TWO_NODES: &str = "\
profile = 'e810'
seed = 7
[[node]]
name = 'a'
devices = 2
[[node]]
name = 'b'
profile = 'small.toml'
";

#[test]
fn a_file_names_nodes_and_options_override_it() {
    let fabric = resolve_file(TWO_NODES, "").unwrap();
    assert_eq!(names(&fabric), "a/softhca0 a/softhca1 b/softhca0");
    assert_eq!((fabric.seed, &*fabric.devices[1].profile.name), (7, "e810"));
    assert_eq!(fabric.devices[2].profile.limits.max_qp, 4);

    let fabric = resolve_file(TWO_NODES, "--seed 8 --profile rxe").unwrap();
    assert_eq!((fabric.seed, &*fabric.devices[2].profile.name), (8, "rxe"));
}

#[test]
fn a_mistake_in_a_file_is_refused_with_its_line() {
    for (addition, expected) in [
        (
            "device = 2",
            r#"9: device: unknown key; did you mean "devices"?"#,
        ),
        ("wire = 'udp'", "9: wire: belongs above the first [[node]]"),
        (
            "link = 'infinband'",
            r#"9: link: "infinband" is unknown; did you mean "infiniband"?"#,
        ),
        ("devices = 0", "9: devices: 0 is not within 1 to 128"),
        ("addresses = ['10.0.0']", "9: addresses: invalid IP address"),
        (
            "[[node]]\nname = 'a'",
            r#"10: name: another node is called "a""#,
        ),
        ("[[node]]\ndevices = 1", "9: node: needs a name"),
    ] {
        let error = resolve_file(&format!("{TWO_NODES}{addition}"), "").unwrap_err();
        let expected = format!("fabric.toml:{expected}");
        assert!(error.to_string().contains(&expected), "{error}");
    }
}

#[test]
fn only_options_that_differ_conflict_with_a_running_fabric() {
    let running = softhca_control::FabricInfo {
        abi: softhca_control::ABI,
        pid: 1,
        config: resolve("--nodes 2 --profile e810 --wire udp --seed 1").unwrap(),
        shared_with: Vec::new(),
    };
    let check = |line| parse(line)?.options.settings()?.check_against(&running);
    for line in [
        "",
        "--nodes 2 --profile E810",
        "--link roce --devices 1 --seed 1",
    ] {
        check(line).unwrap();
    }
    for (line, expected) in [
        ("--wire auto", "it has --wire udp, not auto"),
        ("--profile rxe", "it has --profile e810, not rxe"),
        ("--nodes 3", "it has the nodes 0, 1, not 0, 1, 2"),
        ("--share 7", "it is not shared with user 7"),
        ("--devices 2", "it has --devices 1, not 2"),
    ] {
        assert_eq!(check(line).unwrap_err().to_string(), expected);
    }
}

#[test]
fn percent_p_is_the_pid() {
    let expected = format!("r-{}-%p-%x", std::process::id());
    assert_eq!(with_pid(Path::new("r-%p-%%p-%x")), Path::new(&expected));
}
