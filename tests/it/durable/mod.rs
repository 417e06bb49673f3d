//! Durable topics, their groups and their clients.

mod altering;
mod capturing;
mod catalogue;
mod commands;
mod consumer;
mod crashes;
mod files;
mod format_1;
mod format_1_cluster;
mod format_2;
mod groups;
mod http;
mod keys;
pub mod library;
mod load;
mod members;
mod moving;
pub mod plain;
mod producer;
mod protocol;
mod publishing;
mod rest;
mod subscribing;
