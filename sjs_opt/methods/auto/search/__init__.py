"""The choice of the shifted features, by score tests turned into Bayes factors."""
