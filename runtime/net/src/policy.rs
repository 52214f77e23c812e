//! What a guest may reach, as plain functions. `docs/network.md` has the rules in words.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::Ipv4Net;

use crate::address::{self, Address, Kind};

const MAX_NAME: usize = 253;

/// What a link lets out. A sandbox that may reach nothing has no link.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Policy {
    Public,
    Allow(Vec<Rule>),
    /// What is public, but for these addresses.
    Deny(Vec<Rule>),
    /// What both allow.
    Both(Box<[Policy; 2]>),
}

/// An address, a CIDR range or a host name, with an optional port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    text: String,
    place: Place,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Place {
    Range(Ipv4Net),
    Name(String),
    /// Every name that ends so. It starts with a dot, or is empty.
    Suffix(String),
}

#[derive(Debug, thiserror::Error)]
#[error("invalid entry {text:?} in {list}: {why}")]
pub struct InvalidRule {
    text: String,
    list: &'static str,
    why: &'static str,
}

impl InvalidRule {
    pub(crate) fn within(self, list: &'static str) -> Self {
        Self { list, ..self }
    }
}

impl FromStr for Rule {
    type Err = InvalidRule;

    fn from_str(text: &str) -> Result<Self, InvalidRule> {
        let invalid = |why| InvalidRule {
            text: text.chars().take(2 * MAX_NAME).collect(),
            list: "allow",
            why,
        };
        let entry = text.trim().to_ascii_lowercase();
        if entry.contains("://") {
            return Err(invalid("give a host name with an optional port, not a URL"));
        }
        if entry.starts_with('[')
            || entry.split('/').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok())
        {
            return Err(invalid("guests reach only IPv4 addresses"));
        }
        let (place, port) =
            entry.split_once(':').map_or((&*entry, None), |(place, port)| (place, Some(port)));
        let port = port.map(|port| {
            port.parse()
                .ok()
                .filter(|port| *port > 0)
                .ok_or_else(|| invalid("a port is a number from 1 to 65535"))
        });
        Ok(Self {
            place: Place::parse(place).map_err(invalid)?,
            port: port.transpose()?,
            text: text.trim().into(),
        })
    }
}

impl Place {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if let Ok(ip) = text.parse() {
            return Ok(Self::Range(address::from_guest(ip).into()));
        }
        if text.contains('/') {
            let range: Ipv4Net =
                text.parse().map_err(|_| "a CIDR range is written like 10.0.0.0/8")?;
            let only_one = range.prefix_len() == 32;
            return Ok(Self::Range(if only_one {
                address::from_guest(range.addr()).into()
            } else {
                range.trunc()
            }));
        }
        if text == "*" {
            return Ok(Self::Suffix(String::new()));
        }
        let text = text.strip_suffix('.').unwrap_or(text);
        let name = text.strip_prefix("*.").unwrap_or(text);
        if !is_host_name(name) {
            return Err("it is neither an IPv4 address, a CIDR range nor a host name");
        }
        Ok(if name == text { Self::Name(name.into()) } else { Self::Suffix(format!(".{name}")) })
    }
}

/// In lower case. The C library would take a name that ends in a number for an address.
pub fn is_host_name(name: &str) -> bool {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    let is_label = |label: &str| (1..64).contains(&label.len()) && label.bytes().all(is_plain);
    let is_number =
        |label: &str| label.starts_with("0x") || label.bytes().all(|byte| byte.is_ascii_digit());
    name.len() <= MAX_NAME
        && name.split('.').all(is_label)
        && !name.rsplit('.').next().is_some_and(is_number)
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Rule {
    /// Parses an entry of a deny list.
    pub fn denying(text: &str) -> Result<Self, InvalidRule> {
        let rule: Self = text.parse().map_err(|error: InvalidRule| error.within("deny"))?;
        let why = "a guest can reach a site without its name, so give an address or a CIDR range";
        match rule.place {
            Place::Range(_) => Ok(rule),
            _ => Err(InvalidRule { text: rule.text, list: "deny", why }),
        }
    }

    pub(crate) fn has_port(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }

    /// `port` is `None` to ask about all.
    fn denies(&self, ip: Ipv4Addr, port: Option<u16>) -> bool {
        matches!(&self.place, Place::Range(range) if range.contains(&ip))
            && (self.port.is_none() || self.port == port)
    }

    fn names(&self, name: &str) -> bool {
        match &self.place {
            Place::Range(_) => false,
            Place::Name(own) => own == name,
            Place::Suffix(suffix) => name.ends_with(suffix),
        }
    }

    /// `port` is `None` to ask about any.
    pub(crate) fn permits(&self, to: Address, port: Option<u16>, name: Option<&str>) -> bool {
        if self.port.zip(port).is_some_and(|(own, asked)| own != asked) {
            return false;
        }
        let is_named = name.is_some_and(|name| self.names(name));
        match (&self.place, to.kind) {
            (Place::Range(range), kind) => {
                range.contains(&to.ip) && (kind == Kind::Public || !address::is_broad(range))
            }
            // Whoever owns a name chooses its address, so a name alone opens only so much.
            (_, Kind::Public) | (Place::Name(_), Kind::Private) => is_named,
            (Place::Name(_), Kind::Host) => is_named && self.port.is_some(),
            _ => false,
        }
    }
}

impl Policy {
    /// Whether a name may be looked up. A lookup alone can carry data out.
    pub(crate) fn may_look_up(&self, name: &str) -> bool {
        match self {
            Self::Public | Self::Deny(_) => true,
            Self::Allow(rules) => rules.iter().any(|rule| rule.names(name)),
            Self::Both(both) => both.iter().all(|policy| policy.may_look_up(name)),
        }
    }

    /// Whether a guest may connect there. `name` is one that the host has resolved to the address.
    pub(crate) fn permits(&self, to: Address, port: Option<u16>, name: Option<&str>) -> bool {
        match self {
            Self::Public => to.kind == Kind::Public,
            Self::Deny(rules) => {
                to.kind == Kind::Public && !rules.iter().any(|rule| rule.denies(to.ip, port))
            }
            Self::Allow(rules) => rules.iter().any(|rule| rule.permits(to, port, name)),
            Self::Both(both) => both.iter().all(|policy| policy.permits(to, port, name)),
        }
    }

    /// The names that are given in full, and may be reached on this port.
    pub(crate) fn names_for(&self, port: u16) -> Vec<&str> {
        let rules = match self {
            Self::Allow(rules) => &rules[..],
            Self::Both(both) => return both.iter().flat_map(|it| it.names_for(port)).collect(),
            Self::Public | Self::Deny(_) => &[],
        };
        let rules = rules.iter().filter(|rule| rule.has_port(port));
        let names = rules.filter_map(|rule| match &rule.place {
            Place::Name(name) => Some(name.as_str()),
            _ => None,
        });
        names.collect()
    }
}

/// The address that a name has without a lookup.
pub fn fixed_address(name: &str) -> Option<Ipv4Addr> {
    (name == address::HOST_NAME).then_some(Ipv4Addr::LOCALHOST)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ip: &str) -> Address {
        Address::new(ip.parse().unwrap(), ip == "203.0.113.9")
    }

    fn allows(rule: &str, ip: &str, port: u16, name: Option<&str>) -> bool {
        Policy::Allow(vec![rule.parse().unwrap()]).permits(at(ip), Some(port), name)
    }

    #[test]
    fn public_and_a_broad_range_shut_out_the_host_and_the_special_ranges() {
        let shut = "0.0.0.0 127.0.0.1 127.9.9.9 10.42.0.2 172.31.0.1 192.168.0.1 100.64.0.1 169.254.169.254 \
                    168.63.129.16 224.0.0.1 255.255.255.255 203.0.113.9";
        for ip in shut.split_whitespace() {
            assert!(!Policy::Public.permits(at(ip), Some(80), Some("a.test")), "{ip}");
            assert!(
                !allows("0.0.0.0/0", ip, 80, None) && !allows("*", ip, 80, Some("a.test")),
                "{ip}"
            );
        }
        assert!(Policy::Public.permits(at("198.51.100.1"), Some(80), None));
        assert!(allows("0.0.0.0/0:443", "172.32.0.1", 443, None));
    }

    #[test]
    fn a_range_opens_what_is_in_it_on_its_port() {
        assert!(
            allows("10.0.0.0/8", "10.1.2.3", 22, None)
                && !allows("10.0.0.0/8", "11.1.2.3", 22, None)
        );
        assert!(
            allows("10.1.2.3:80", "10.1.2.3", 80, None)
                && !allows("10.1.2.3:80", "10.1.2.3", 81, None)
        );
        for host in ["127.0.0.1:80", "10.42.0.1:80", "10.42.0.1/32"] {
            assert!(allows(host, "127.0.0.1", 80, None));
        }
        assert!(!allows("10.0.0.0/8", "127.0.0.1", 80, None));
    }

    #[test]
    fn a_name_opens_the_host_only_with_a_port_and_never_link_local() {
        let by_name = |rule, ip| allows(rule, ip, 80, Some("api.a.test"));
        assert!(by_name("API.a.test.", "10.1.2.3") && !allows("api.a.test", "10.1.2.3", 80, None));
        assert!(by_name("api.a.test:80", "127.0.0.1") && !by_name("api.a.test", "127.0.0.1"));
        assert!(!by_name("api.a.test:80", "169.254.169.254"));
        assert!(by_name("*.a.test", "198.51.100.1") && !by_name("*.a.test", "10.1.2.3"));
        assert!(!by_name("*.pi.a.test", "198.51.100.1") && !by_name("a.test", "198.51.100.1"));
    }

    #[test]
    fn a_deny_list_takes_addresses_out_of_what_is_public() {
        let rules = ["198.51.100.0/24", "192.0.2.1:25"].map(|text| Rule::denying(text).unwrap());
        let permits = |ip, port| Policy::Deny(rules.to_vec()).permits(at(ip), port, None);

        assert!(permits("192.0.2.1", Some(80)) && permits("192.0.2.1", None));
        assert!(!permits("192.0.2.1", Some(25)) && !permits("10.1.2.3", Some(80)));
        assert!(!permits("198.51.100.7", Some(80)) && !permits("198.51.100.7", None));
        assert!(Rule::denying("a.test").unwrap_err().to_string().contains("in deny"));
    }

    #[test]
    fn a_name_that_leads_to_a_private_address_does_not_pass_a_public_limit() {
        let asked = Policy::Allow(["a.test", "10.0.0.0/8"].map(|it| it.parse().unwrap()).into());
        let both = Policy::Both([asked, Policy::Public].into());
        let permits = |ip, name| both.permits(at(ip), Some(80), name);

        assert!(permits("192.0.2.1", Some("a.test")) && !permits("192.0.2.1", Some("b.test")));
        assert!(!permits("10.1.2.3", Some("a.test")) && !permits("10.1.2.3", None));
        assert!(both.may_look_up("a.test") && !both.may_look_up("b.test"));
    }

    #[test]
    fn a_bad_entry_is_named() {
        for bad in [
            "",
            "10.0.0.0/33",
            "10.0.0/8",
            "300.1.1.1",
            "10.1",
            "0x7f000001",
            "a b",
            "a..b",
            "a.test:0",
            "a.test:x",
            "::1",
            "fd00::/8",
            "https://a.test",
            "a.*.test",
        ] {
            assert!(
                bad.parse::<Rule>().unwrap_err().to_string().contains(&format!("{bad:?}")),
                "{bad}"
            );
        }
    }
}
