"""Who is who: keys, certificates and the cluster file that pins them."""
