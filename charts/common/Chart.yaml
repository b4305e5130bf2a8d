apiVersion: v2
name: common
description: The templates that Trimtab's charts share. Each chart links to this folder.
type: library
version: 0.1.0
