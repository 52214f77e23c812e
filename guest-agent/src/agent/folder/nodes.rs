//! The files that the kernel knows by number, and where each is in the folder.

use std::collections::HashMap;

use offshoot_agent::protocol::folder::{Attributes, Path};

const ROOT: u64 = 1;

/// A folder's number, and a name in it.
pub type Place = (u64, Vec<u8>);

struct Node {
    /// `None` once it has been removed or replaced.
    place: Option<Place>,
    /// Its type, and for a file its inode on the host. A folder that is made anew there stays the
    /// same here, so that a process that works in it goes on seeing it.
    identity: (u32, u64),
    /// How many references the kernel holds.
    lookups: u64,
}

#[derive(Default)]
pub struct Nodes {
    nodes: HashMap<u64, Node>,
    places: HashMap<Place, u64>,
    made: u64,
}

impl Nodes {
    pub fn path(&self, mut node: u64) -> Result<Path, i32> {
        let mut names = Vec::new();
        while node != ROOT {
            let (parent, name) =
                self.nodes.get(&node).and_then(|node| node.place.as_ref()).ok_or(libc::ESTALE)?;
            names.push(&name[..]);
            node = *parent;
        }
        names.reverse();
        Ok(names.join(&b'/').into())
    }

    pub fn path_of(&self, (parent, name): &Place) -> Result<Path, i32> {
        let mut path = self.path(*parent)?;
        path.extend((*parent != ROOT).then_some(b'/').iter().chain(name));
        Ok(path)
    }

    /// Counts a reference to what is at `place`, and gives its number.
    pub fn found(&mut self, place: Place, attributes: &Attributes) -> u64 {
        let kind = attributes.mode & libc::S_IFMT;
        let identity = (kind, if kind == libc::S_IFDIR { 0 } else { attributes.inode });
        if let Some(&number) = self.places.get(&place)
            && let Some(node) = self.nodes.get_mut(&number).filter(|node| node.identity == identity)
        {
            node.lookups += 1;
            return number;
        }
        self.made += 1;
        let number = ROOT + self.made;
        self.nodes.insert(number, Node { place: None, identity, lookups: 1 });
        self.put(number, place);
        number
    }

    pub fn forget(&mut self, number: u64, lookups: u64) {
        let Some(node) = self.nodes.get_mut(&number) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            self.nodes.remove(&number).and_then(|node| self.places.remove(&node.place?));
        }
    }

    pub fn removed(&mut self, place: &Place) -> Option<u64> {
        let number = self.places.remove(place)?;
        self.nodes.get_mut(&number)?.place = None;
        Some(number)
    }

    pub fn renamed(&mut self, from: &Place, to: Place) {
        match self.removed(from) {
            Some(number) => self.put(number, to),
            None => drop(self.removed(&to)),
        }
    }

    fn put(&mut self, number: u64, place: Place) {
        self.removed(&place);
        self.places.insert(place.clone(), number);
        self.nodes.entry(number).and_modify(|node| node.place = Some(place));
    }
}
