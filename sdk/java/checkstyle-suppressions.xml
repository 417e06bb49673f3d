<?xml version="1.0"?>
<!DOCTYPE suppressions PUBLIC "-//Checkstyle//DTD SuppressionFilter Configuration 1.2//EN"
  "https://checkstyle.org/dtds/suppressions_1_2.dtd">
<suppressions>
  <!-- It objects to inline tags in a one-line comment, which Google's guide allows. -->
  <suppress checks="SingleLineJavadoc"/>
</suppressions>
