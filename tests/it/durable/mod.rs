//! Durable topics, their groups and their clients.

mod commands;
mod consumer;
mod files;
mod library;
mod members;
mod producer;
mod http;
mod protocol;
mod rest;
