//! The provider `cusolver` as a plugin.

kernweave_provider::export_plugin!(kernweave_libraries::Cusolver);
