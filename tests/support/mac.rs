//! A stand-in Mac on Linux. `docs/macos.md` says what it shows.

use std::sync::LazyLock;

use super::Site;

static ASSEMBLED: LazyLock<Site> = LazyLock::new(|| {
    let site = Site::lasting("mac");
    site.copy_in("tests/fixtures/stand-ins/mac", ".");
    site.copy_in("tests/manifests", "manifests");
    site.ok("./assemble");
    site
});

impl Site {
    /// The same site, whose scripts run on the stand-in.
    pub fn on_a_mac(&self) -> Self {
        let tools = ASSEMBLED.path("CommandLineTools/usr/bin");
        self.entered_by(ASSEMBLED.path("enter")).with("APPLE", tools.display())
    }
}
